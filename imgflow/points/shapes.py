"""The 2D data sets, drawn afresh on the device and standardised to mean 0 and variance 1."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Generator, Tensor

from imgflow.flow.timing import unit
from imgflow.points.settings import SHAPES, PointData
from imgflow.sources.names import built_in
from imgflow.sources.numbers import numbers_format

Curve = Callable[[Tensor], tuple[Tensor, Tensor]]  # from a position in 0..1 to x and y


def _circle(u: Tensor) -> tuple[Tensor, Tensor]:
    return (2 * math.pi * u).cos(), (2 * math.pi * u).sin()


def _moons(u: Tensor) -> tuple[Tensor, Tensor]:
    x, y = _circle(u)
    lower = u >= 0.5
    return x + lower, y + 0.5 * lower


def _s_curve(u: Tensor) -> tuple[Tensor, Tensor]:
    angle = 3 * math.pi * (u - 0.5)
    return angle.sin(), angle.sign() * (angle.cos() - 1)


def _swiss_roll(u: Tensor) -> tuple[Tensor, Tensor]:
    angle = 1.5 * math.pi * (1 + 2 * u)
    return angle * angle.cos(), angle * angle.sin()


CURVES: dict[str, Curve] = {"circle": _circle, "moons": _moons, "s_curve": _s_curve, "swiss_roll": _swiss_roll}
JITTER = 0.05  # in standardised units
WHOLE, UPPER_MOON, LOWER_MOON = (0.0, 1.0), (0.0, 0.5), (0.5, 1.0)


def shape_named(source: str) -> str | None:
    return built_in(source, SHAPES, numbers_format)


@cache
def _moments(name: str) -> list[list[float]]:
    points = torch.stack(CURVES[name]((torch.arange(10_000) + 0.5) / 10_000))
    return torch.stack([points.mean(1), points.std(1) / math.sqrt(1 - JITTER**2)], 1).tolist()


def draw_shape(name: str, n: int, generator: Generator, part: tuple[float, float] = WHOLE) -> Tensor:
    jitter = torch.randn(n, 2, generator=generator, device=generator.device)
    if name == "gaussian":
        return jitter
    axes = CURVES[name](part[0] + (part[1] - part[0]) * unit(n, generator))
    standard = [(axis - mean) / std for axis, (mean, std) in zip(axes, _moments(name), strict=True)]
    return torch.stack(standard, 1).add_(jitter, alpha=JITTER)


def draw_data(data: PointData, n: int, generator: Generator) -> Tensor:
    return draw_shape(data.source, n, generator, LOWER_MOON if _moon_to_moon(data) else WHOLE)


def draw_noise(data: PointData, n: int, generator: Generator) -> Tensor:
    if _moon_to_moon(data):
        return draw_shape("moons", n, generator, UPPER_MOON)
    return draw_shape("gaussian" if data.gaussian_noise else data.noise, n, generator)


def _moon_to_moon(data: PointData) -> bool:
    return data.source == "moons" and data.noise == "auto"
