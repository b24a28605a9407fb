"""Objectives over a window of Euler steps on the model's own state (Fruytier 2026)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Generator, Tensor

from imgflow.flow.model import Call, Model
from imgflow.flow.objective import Regularised
from imgflow.flow.parametrizations import MIN_T
from imgflow.flow.path import Batch, Draw, per_sample
from imgflow.flow.timing import Timing


def unroll(model: Model, batch: Batch, learns: Sequence[bool], detach: bool = False) -> list[Call]:
    """One Euler step for each entry of `learns`, from the true path; a step that doesn't learn has no gradient.

    `detach` cuts the gradient into the network's input, and keeps the one along the state.
    """
    x, calls = batch.x, []
    for i, learning in enumerate(learns):
        with torch.set_grad_enabled(learning and torch.is_grad_enabled()):
            call = model.call(x.detach() if detach and i else x, batch.t - i * batch.d, batch.d)
        calls.append(call._replace(x=x))
        if i + 1 < len(learns):
            x = x - per_sample(batch.d, x) * model.velocity(calls[-1])
    return calls


def velocity_to_data(call: Call, batch: Batch) -> Tensor:
    """`(x_i - x0) / t_i`: the velocity that leads from the model's own state to the data."""
    return (call.x - batch.data) / per_sample(call.t.clamp_min(MIN_T), call.x)


@dataclass(frozen=True)
class Windowed(Regularised):
    """A window starts at `t` in `[window * d, 1]`. The straightening add-on is `straighten * sum |f_i - f_(i-1)|^2`."""

    uses_model_errors = False

    window: int = 2
    detach: bool = False
    straighten: float = 0.0
    straighten_detach: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window < 1 or self.straighten < 0:
            raise ValueError("window must be at least 1, and straighten must not be negative")
        if self.straighten and self.window == 1:
            raise ValueError("straighten compares successive steps, so it needs a window of 2 or more")
        if self.straighten_detach and not self.straighten:
            raise ValueError("straighten_detach has no effect while straighten is 0")

    @property
    def calls_in_a_row(self) -> int:
        return self.window

    def draw(self, shape: Sequence[int], timing: Timing, generator: Generator) -> Draw:
        share = timing.times(shape[0], generator)
        d = timing.schedule(shape[0], self.window, timing.progress, generator)
        span = self.window * d
        return self.with_probe(timing.at(span + (1 - span) * share, d), shape, generator)

    def add_ons(self, model: Model, batch: Batch, calls: Sequence[Call]) -> Tensor | float:
        total = self.regulariser(model, batch, calls[0])
        for earlier, later in pairwise(calls) if self.straighten else ():
            output = later.output.detach() if self.straighten_detach else later.output
            total = total + self.straighten * model.norm(output - earlier.output)
        return total


@dataclass(frozen=True)
class Unrolled(Windowed):
    """WT-FM. The state error is `|x_W - x*|^2 / d^2`; the field error is `|sum_i (v_i - (x_i - x0) / t_i)|^2`."""

    error: Literal["state", "field"] = "state"

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        calls = unroll(model, batch, [True] * self.window, self.detach)
        # (x* - x_W) / d is summed from velocities: a difference of states would lose its digits.
        residual = model.velocity(calls[0]) - batch.velocity
        for call in calls[1:]:
            target = batch.velocity if self.error == "state" else velocity_to_data(call, batch)
            residual = residual + model.velocity(call) - target
        return batch.weight.square() * model.norm(residual) + self.add_ons(model, batch, calls)


@dataclass(frozen=True)
class Consistency(Windowed):
    """`(1 - agreement) |v_1 - v|^2 + agreement |v_1 - mean(v_2 .. v_W)|^2`.

    With `detach` the later steps run without gradient. With `anchor="last"` (eq. 49) the last step is held to the
    data and the earlier ones follow it; `detach` then stops the gradient of what they follow, and of every input.
    """

    agreement: float = 0.2
    anchor: Literal["first", "last"] = "first"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window < 2:
            raise ValueError("consistency compares a step with later ones, so it needs a window of 2 or more")
        if not 0 <= self.agreement < 1:
            raise ValueError("agreement must be at least 0 and below 1")

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        later_learn = self.anchor == "last" or not self.detach
        calls = unroll(model, batch, [True] + [later_learn] * (self.window - 1), self.detach)
        velocities = [model.velocity(call) for call in calls]
        if self.anchor == "first":
            anchored = model.norm(velocities[0] - batch.velocity)
            follower, leader = velocities[0], torch.stack(velocities[1:]).mean(0)
        else:
            target = velocity_to_data(calls[-1], batch)
            anchored = model.norm(velocities[-1] - (target.detach() if self.detach else target))
            follower, leader = torch.stack(velocities[:-1]).mean(0), velocities[-1]
        disagreement = model.norm(follower - (leader.detach() if self.detach else leader))
        return batch.weight.square() * anchored.lerp(disagreement, self.agreement) + self.add_ons(model, batch, calls)
