"""A few-step solver fitted to one model's own trajectories, with no retraining."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from imgflow.flow.model import Velocity


@dataclass(frozen=True)
class FittedSolver:
    """State `i + 1` is `weights[i]` applied to the starting noise and the velocities at `times[0..i]`."""

    times: list[float]
    weights: list[list[float]]

    def __call__(self, velocity: Velocity, x: Tensor, times: Sequence[float]) -> Tensor:
        basis = [x]
        for t, weights in zip(times, self.weights, strict=False):
            basis.append(velocity(x, t, 0.0))
            x = torch.stack([weight * part for weight, part in zip(weights, basis, strict=True)]).sum(0)
        return x
