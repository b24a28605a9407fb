"""Groups of near duplicates: one picture saved again, resized, brightened, mirrored or turned.

Comparing all pairs would take hours. Each round turns every thumbnail to face a random pattern, sorts them by the
signs of random projections (Charikar 2002), and compares only those that come to lie side by side.
"""

import numpy as np
from PIL import Image

from imgflow.sources.groups import connected

SAME_FROM = (0.975, 0.995, 0.9995)  # correlations of grey thumbnails
LARGE_GROUP, LARGE_SHARE = 32, 0.1
FINE, COARSE = 16, 8  # their sides. The coarse ones are sorted, and the fine ones decide
ROUNDS, BITS, NEIGHBOURS = 16, 48, 2
CHUNK_VALUES = 2**24


def group_pictures(pixels: np.ndarray) -> np.ndarray:
    """The group of each picture of N x H x W x C. Groups are numbered as they appear.

    Aligned scans are all much alike without being duplicates, so a large group is divided by a stricter test.
    """
    fine, coarse = _thumbnails(pixels)
    first, rows = np.arange(len(pixels)), np.arange(len(pixels))
    for same_from in SAME_FROM:
        if len(rows):
            groups = _groups(fine[rows], coarse[rows], same_from)
            first[rows] = rows[np.unique(groups, return_index=True)[1]][groups]
            rows = rows[np.bincount(groups)[groups] > max(LARGE_GROUP, LARGE_SHARE * len(pixels))]
    return np.unique(first, return_inverse=True)[1]


def _groups(fine: np.ndarray, coarse: np.ndarray, same_from: float) -> np.ndarray:
    coarse, random = _standardised(coarse), np.random.RandomState(0)
    fine_views, coarse_views = _views(fine.shape[1]), _views(coarse.shape[1])
    groups = np.arange(len(fine))
    for _ in range(ROUNDS):
        patterns = random.randn(1 + BITS, coarse.shape[1]).astype(np.float32)
        facing = (coarse @ patterns[0][np.argsort(coarse_views)].T).argmax(1)
        turned = np.empty_like(coarse)
        for view, order in enumerate(coarse_views):
            turned[facing == view] = coarse[facing == view].take(order, 1)
        rows = np.lexsort(np.packbits(turned @ patterns[1:].T > 0, 1).view(">u2").T[::-1])
        turned = turned[rows]
        for step in range(1, min(NEIGHBOURS + 1, len(rows))):
            first, second = rows[:-step], rows[step:]
            close = (np.vecdot(turned[:-step], turned[step:]) > same_from - 0.01) & (groups[first] != groups[second])
            first, second = first[close], second[close]
            sides = (_standardised(fine[side[:, None], fine_views[facing[side]]]) for side in (first, second))
            same = np.vecdot(*sides) > same_from
            groups = connected(groups.max() + 1, groups[first[same]], groups[second[same]])[groups]
    return groups


def _thumbnails(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, height, width, channels = pixels.shape
    fine, step = [], 1 + CHUNK_VALUES // pixels[0].size
    for start in range(0, len(pixels), step):
        chunk = np.asarray(pixels[start : start + step])
        grey = Image.frombytes("L" if channels == 1 else "RGB", (width, len(chunk) * height), chunk).convert("L")
        fine.append(_shrunk(np.asarray(grey).reshape(-1, height, width), FINE))
    stack = np.concatenate(fine)
    return stack.reshape(len(stack), -1), _shrunk(stack, COARSE).reshape(len(stack), -1)


def _shrunk(stack: np.ndarray, most: int) -> np.ndarray:
    """All are scaled at once, as one tall picture. Scaling only its rows keeps each picture apart from the next."""
    side = min(most, *stack.shape[1:])
    for _ in ("rows", "columns"):
        strip = Image.fromarray(stack.reshape(-1, stack.shape[2]))
        narrow = strip.resize((side, strip.height), Image.Resampling.HAMMING)
        stack = np.asarray(narrow).reshape(len(stack), -1, side).transpose(0, 2, 1)
    return stack


def _views(values: int) -> np.ndarray:
    """The order of a square's values in each of its eight turns and mirrors."""
    square = np.arange(values).reshape(round(values**0.5), -1)
    return np.array([np.rot90(side, turns).ravel() for side in (square, square.T) for turns in range(4)])


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    """To unit length. A quarter of a grey level stays of the mean, so that blank pictures are like each other."""
    values = thumbnails.astype(np.float32)
    values -= values.mean(1, keepdims=True) - 0.25
    return values / np.sqrt(np.vecdot(values, values))[:, None]
