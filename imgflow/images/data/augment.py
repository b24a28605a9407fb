"""Augmentation of a batch, on its device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imgflow.training.task import Request

PARAMETERS = 9
_CHANGES = (lambda x: x.flip(3), lambda x: x.flip(2), lambda x: x.transpose(2, 3))  # together, all turns and mirrors
_CHANGES_OF = {"none": 0, "edm": 0, "flip": 1, "dihedral": 3}
_EDM_DRAWS, _SHAPES = "uunuuunuuupu", {"n": (), "p": (2,)}  # uniform, normal, and a pair of normals


class Augmentation(NamedTuple):
    """The random numbers come first, so that the rest is one pure function, which can be compiled."""

    kind: str
    probability: float

    def draw(self, request: Request) -> list[Tensor]:
        if self.kind != "edm":
            return [request.uniform() for _ in range(_CHANGES_OF[self.kind])]
        return [request.uniform() if kind == "u" else request.normal(*_SHAPES[kind]) for kind in _EDM_DRAWS]

    def __call__(self, x: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        """The changed pictures, and for `edm` its parameters. The model learns the other kinds as data."""
        if self.kind == "edm":
            return _distort(x, self.probability, iter(draws))
        for change, draw in zip(_CHANGES, draws, strict=False):
            x = torch.where(draw[:, None, None, None] < 0.5, change(x), x)
        return x, None

    def stored(self, views: Tensor, draws: list[Tensor]) -> Tensor:
        """Chooses as a call would, between maps and those of the mirror images, which follow as further channels."""
        if self.kind != "flip":
            return views
        plain, mirrored = views.chunk(2, 1)
        return torch.where(draws[0][:, None, None, None] < 0.5, mirrored, plain)


def mirrors(x: Tensor, kind: str) -> list[Tensor]:
    """All that `flip` or `dihedral` can make of `x`."""
    views = [x]
    for change in _CHANGES[: _CHANGES_OF[kind]]:
        views += [change(view) for view in views]
    return views


def _distort(x: Tensor, probability: float, draws: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
    """The augmentation of Karras et al. 2022, and its parameters, which are all 0 for an unchanged picture.

    The network is told them, and samples with zeros, so none of it leaks. Half of the pictures are mirrored, and each
    other change is made with `probability`.
    """
    flip_x, flip_y = (next(draws) < 0.5).float(), (next(draws) < probability / 2).float()
    zoom = next(draws) * (next(draws) < probability)
    turn = (2 * next(draws) - 1) * math.pi * (next(draws) < probability)
    stretch = next(draws) * (next(draws) < probability)
    axis = (2 * next(draws) - 1) * math.pi * (next(draws) < 0.5)
    shift = next(draws) * (next(draws) < probability)[:, None]

    def scaling(across: Tensor, down: Tensor) -> Tensor:
        return torch.stack([across, down], 1).diag_embed()

    size, aspect = 2 ** (0.2 * zoom), 2 ** (0.2 * stretch)
    chain = scaling(size * (1 - 2 * flip_x), size * (1 - 2 * flip_y))
    for factor in (_rotation(turn + axis), scaling(aspect, 1 / aspect), _rotation(-axis)):
        chain = _apply(factor.unsqueeze(1), chain.mT).mT
    # The picture spans -1..1, so this shift has a standard deviation of an eighth of its side.
    down, across = ((2 * torch.arange(side, device=x.device) + 1) / side - 1 for side in x.shape[2:])
    points = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2)
    # In those units, a rectangle would be sheared as it turns.
    ratio = torch.full_like(size, x.shape[2] / x.shape[3])
    chain = chain * torch.stack([torch.ones_like(ratio), ratio, 1 / ratio, torch.ones_like(ratio)], 1).view(-1, 2, 2)
    grid = _apply(chain[:, None, None], points + shift[:, None, None] / 4)
    changed = nn.functional.grid_sample(x, grid, "bicubic", "reflection", align_corners=False).clamp(-1, 1)
    parameters = [
        flip_x,
        flip_y,
        zoom,
        turn.cos() - 1,
        turn.sin(),
        stretch * axis.cos(),
        stretch * axis.sin(),
        *shift.T,
    ]
    return changed, torch.stack(parameters, 1)


def _rotation(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)


def _apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """A matrix product would run in TF32, whose rounding shifts and blurs a picture that should stay as it is."""
    return (matrix * vector.unsqueeze(-2)).sum(-1)
