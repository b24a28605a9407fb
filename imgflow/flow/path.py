"""The straight path from data to noise, and a batch of points on it."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """Shape one number per sample so that it broadcasts against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def interpolate(data: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    """`x_t = (1 - t) x0 + t e`."""
    return data.lerp(noise, per_sample(t, data))


class Draw(NamedTuple):
    """What an objective draws for each sample of a batch."""

    t: Tensor
    d: Tensor
    weight: Tensor  # multiplies the residual before it is squared
    probe: Tensor | None = None  # further noise, shaped like the data

    def rows(self, rows: slice) -> "Draw":
        probe = None if self.probe is None else self.probe[rows]
        return Draw(self.t[rows], self.d[rows], self.weight[rows], probe)


@dataclass(frozen=True)
class Batch:
    """Paired data and noise (B x ...), with the fields of their `Draw`."""

    data: Tensor
    noise: Tensor
    t: Tensor
    d: Tensor
    weight: Tensor
    probe: Tensor | None = None
    start: int = 0  # the position of the first row in the global batch, modulo the objective's `period`

    @property
    def x(self) -> Tensor:
        """The state at `t`."""
        return interpolate(self.data, self.noise, self.t)

    @property
    def velocity(self) -> Tensor:
        """`v = e - x0`."""
        return self.noise - self.data
