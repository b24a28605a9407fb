"""A network of one size, on a larger picture."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

from imgflow.flow.model import Network

OVERLAP = 0.25


def corners(sides: Sequence[int], tile: Sequence[int], multiple: int = 1) -> list[tuple[int, ...]]:
    """Of tiles that cover the picture. They keep to a `multiple`, so that each sees an enlarged input in one phase."""

    def starts(side: int, size: int) -> list[int]:
        spare, stride = max(0, side - size) // multiple, max(1, int((1 - OVERLAP) * size / multiple))
        gaps = math.ceil(spare / stride)
        return [multiple * round(spare * i / max(gaps, 1)) for i in range(gaps + 1)]

    return list(product(*map(starts, sides, tile)))


def tiled(network: Network, tile: Sequence[int], at_once: int, multiple: int = 1) -> Network:
    """All tiles share one state, and their outputs are blended at every step, so no seam can form."""
    height, width = tile

    def blended(x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
        if x.shape[2:] == (height, width):
            return network(x, t, d, **condition)
        places = [
            (..., slice(top, top + height), slice(left, left + width))
            for top, left in corners(x.shape[2:], tile, multiple)
        ]
        down, across = (((torch.arange(side).to(x) + 0.5) * math.pi / side).sin().square() for side in tile)
        window, total, weight = down[:, None] * across, torch.zeros_like(x), torch.zeros_like(x[0, 0])
        step = max(1, at_once // len(x))
        for group in (places[first : first + step] for first in range(0, len(places), step)):
            parts = [torch.cat([v[at] if v.ndim == 4 else v for at in group]) for v in (x, t, d, *condition.values())]
            outputs = network(*parts[:3], **dict(zip(condition, parts[3:], strict=True)))
            for at, output in zip(group, outputs.split(len(x)), strict=True):
                total[at] += window * output
                weight[at] += window
        return total / weight

    return blended


def at_least(x: Tensor, sides: Sequence[int], multiple: int = 1) -> Tensor:
    """A picture that is smaller than a tile, or is no `multiple`, has its last row and column repeated."""
    below, beside = (max(least - side, -side % multiple) for least, side in zip(sides, x.shape[2:], strict=True))
    return nn.functional.pad(x.double(), (0, beside, 0, below), "replicate") if below or beside else x
