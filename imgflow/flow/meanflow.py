"""MeanFlow (Geng et al. 2025): the mean velocity over a step, learnt from its own derivative."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from imgflow.flow.model import Model, Velocity
from imgflow.flow.objective import Objective
from imgflow.flow.path import Batch, Draw, per_sample
from imgflow.flow.timing import LogitNormal, Timing, unit


def mean_velocity_and_target(model: Velocity, x: Tensor, t: Tensor, d: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """`u(x, t, d)` and `v - d du/dt`, from one call, so that both see the same dropout."""
    one = torch.ones_like(t)
    # The fused attention kernels have no forward-mode derivative, and torch's own use of TorchScript warns.
    with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings(action="ignore", category=FutureWarning):
        u, du_dt, *_ = torch.func.jvp(model, (x, t, d), (v, one, one))
    return u, (v - per_sample(d, x) * du_dt).detach()


@dataclass(frozen=True)
class MeanFlow(Objective):
    """`u` regresses on `v - d du/dt`, weighted by `(summed squared error + 0.001)^-power`.

    A step runs from `t` to a logit-normal `r`, and a share `instant` of the rows has `d = 0`.
    """

    uses_schedule, differentiates_in_time = False, True

    end_mean: float = -4.0
    end_sigma: float = 1.6
    instant: float = 0.25
    power: float = 0.75

    def __post_init__(self) -> None:
        if not (0 <= self.instant < 1 and 0 <= self.power <= 1 and self.end_sigma > 0):
            raise ValueError("instant and power must lie between 0 and 1, and end_sigma must be above 0")

    @property
    def min_step(self) -> float:
        return 0.0

    @property
    def preset(self) -> dict[str, Any]:
        return super().preset | {"times.name": "logit_normal", "times.mean": -0.6, "times.sigma": 1.6}

    def draw(self, shape: Sequence[int], timing: Timing, generator: Generator) -> Draw:
        n = shape[0]
        t, end = timing.times(n, generator), LogitNormal(self.end_mean, self.end_sigma)(n, generator)
        return timing.at(t, (t - end).clamp_min(0) * (unit(n, generator) >= self.instant))

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        u, target = mean_velocity_and_target(model, batch.x, batch.t, batch.d, batch.velocity)
        error = batch.weight.square() * model.norm(u - target)
        summed = error * u[0].numel()
        return summed * (summed.detach() + 1e-3) ** -self.power
