"""Where on the path to train: times, step schedules and weightings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Generator, Tensor

from imgflow.flow.parametrizations import DATA_STD, state_variance
from imgflow.flow.path import Draw

Weighting = Callable[[Tensor], Tensor]


def unit(n: int, generator: Generator) -> Tensor:
    """`n` independent uniform numbers in [0, 1)."""
    return torch.rand(n, generator=generator, device=generator.device)


def stratified(n: int, generator: Generator) -> Tensor:
    """`n` uniform numbers, one from each n-th of the unit interval, in random order."""
    return (unit(n, generator).argsort() + unit(n, generator)) / n


class Times:
    def __call__(self, n: int, generator: Generator) -> Tensor:
        raise NotImplementedError

    def for_size(self, dimensions: int) -> "Times":
        """For samples of that many values."""
        return self


@dataclass(frozen=True)
class Uniform(Times):
    """`t` is uniform."""

    stratified: bool = True

    def __call__(self, n: int, generator: Generator) -> Tensor:
        return (stratified if self.stratified else unit)(n, generator)


@dataclass(frozen=True)
class LogitNormal(Times):
    """`logit(t)` is normal.

    `k` times as many values average out a noise that is `sqrt(k)` times as large (Esser et al. 2024). So for samples
    of more than `shift_above` values, the mean moves toward the noise by the logarithm of that factor.
    """

    mean: float = 0.0
    sigma: float = 1.5
    stratified: bool = True
    shift_above: int | None = None

    def __post_init__(self) -> None:
        if self.sigma <= 0 or (self.shift_above is not None and self.shift_above < 1):
            raise ValueError("sigma and shift_above must be above 0")

    def for_size(self, dimensions: int) -> Times:
        excess = max(1, dimensions / (self.shift_above or dimensions))
        return replace(self, mean=self.mean + math.log(excess) / 2, shift_above=None)

    def __call__(self, n: int, generator: Generator) -> Tensor:
        quantiles = Uniform(self.stratified)(n, generator).clamp(1e-7, 1 - 1e-7)
        return torch.sigmoid(self.mean + self.sigma * torch.special.ndtri(quantiles))


class Schedule(Protocol):
    @property
    def max_window(self) -> int:
        """The most steps that fit between noise and data throughout the run."""

    def sizes(self, window: int, progress: float) -> list[float]:
        """The steps that it draws at this point of the run."""

    def __call__(self, n: int, window: int, progress: float, generator: Generator) -> Tensor: ...


@dataclass(frozen=True)
class Constant:
    """`d = 1 / steps`."""

    steps: int = 100

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise ValueError("steps must be at least 1")

    @property
    def max_window(self) -> int:
        return self.steps

    def sizes(self, window: int, progress: float) -> list[float]:
        return [1 / self.steps]

    def __call__(self, n: int, window: int, progress: float, generator: Generator) -> Tensor:
        return torch.full((n,), 1 / self.steps, device=generator.device)


@dataclass(frozen=True)
class Geometric(Constant):
    """Each sample has its own `d = 2^i / steps`, among those with `window * d <= 1`."""

    steps: int = 128

    def sizes(self, window: int, progress: float) -> list[float]:
        return [2**i / self.steps for i in range((self.steps // window).bit_length())]

    def __call__(self, n: int, window: int, progress: float, generator: Generator) -> Tensor:
        sizes = len(self.sizes(window, progress))
        return 2.0 ** torch.randint(sizes, (n,), generator=generator, device=generator.device) / self.steps


@dataclass(frozen=True)
class Curriculum:
    """The step count rises linearly from `start` to `steps` over the run."""

    start: int = 10
    steps: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.start <= self.steps:
            raise ValueError("start must lie between 1 and steps")

    @property
    def max_window(self) -> int:
        return self.start

    def sizes(self, window: int, progress: float) -> list[float]:
        return [1 / round(self.start + (self.steps - self.start) * progress)]

    def __call__(self, n: int, window: int, progress: float, generator: Generator) -> Tensor:
        return torch.full((n,), *self.sizes(window, progress), device=generator.device)


def min_snr(t: Tensor) -> Tensor:
    """Cancels the `1 / t` of the `x0` parametrization below `t = 0.1`."""
    return t / t.clamp_min(0.1)


def smooth(t: Tensor) -> Tensor:
    """1 at `t = 0.5`, and 0 at both ends."""
    return t * (1 - t) / (0.25 - 0.5 * (t - 0.5) ** 2)


def edm(t: Tensor) -> Tensor:
    """Puts the residual in the units of the `edm` network's output."""
    return state_variance(t).sqrt() / DATA_STD


WEIGHTINGS: dict[str, Weighting] = {
    "uniform": torch.ones_like,
    "min_snr": min_snr,
    "smooth": smooth,
    "edm": edm,
    "x0": torch.clone,  # t times the error of the velocity is the error of the clean sample
}


@dataclass(frozen=True)
class Timing:
    """All that an objective draws from. `progress` runs from 0 to 1 over the training."""

    times: Times = Uniform()
    schedule: Schedule = Constant()
    weighting: Weighting = torch.ones_like
    progress: float = 1.0

    def at(self, t: Tensor, d: Tensor) -> Draw:
        return Draw(t, d, self.weighting(t))
