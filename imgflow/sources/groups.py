"""Holding out whole groups of duplicates, so that no example has a twin on the other side."""

import numpy as np


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The group of each of `count` items, when `first[i]` goes with `second[i]`. Groups are numbered as they appear."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def hold_out(groups: np.ndarray, order: np.ndarray, wanted: int) -> np.ndarray:
    """A mask of about `wanted` rows: the first groups of `order` that fit.

    If none fits it is the smallest group, unless that would leave less for training than it takes.
    """
    sizes, chosen = np.bincount(groups, minlength=len(order)), []
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if 0 < size <= wanted:
            chosen.append(group)
            wanted -= size
    if not chosen:
        smallest = min(order[sizes[order] > 0], key=sizes.__getitem__)
        chosen = [smallest] if 2 * sizes[smallest] <= len(groups) else []
    return np.isin(groups, chosen)
