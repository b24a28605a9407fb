"""A network and its parametrization, seen as a velocity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from imgflow.flow.parametrizations import Field, Parametrization
from imgflow.flow.path import Batch

Time = Tensor | float
Velocity = Callable[[Tensor, Time, Time], Tensor]
Network = Callable[..., Tensor]  # network(x, t, d, **condition), with t and d of shape (B,)


class Call(NamedTuple):
    """One network call: where it was made, and the raw output."""

    x: Tensor
    t: Tensor
    d: Tensor
    output: Tensor

    def rows(self, rows: slice) -> "Call":
        return Call(*(part[rows] for part in self))


@dataclass(frozen=True)
class Model:
    """`model(x, t, d)` is the mean velocity over a step `d` from time `t`; `d = 0` is the instantaneous field.

    `condition` holds whatever else the network takes, one row a sample. Steps below `min_step` reach the network
    as 0, and with `min_step=None` all do, unless the parametrization needs them. A network that learnt only some
    `step_sizes` gives a solver the velocity of the next smaller one. Objectives measure through `norm` and the two
    errors, which a subclass can redefine.
    """

    network: Network
    parametrization: Parametrization = field(default_factory=Field)
    min_step: float | None = None
    condition: Mapping[str, Tensor] = field(default_factory=dict)
    step_sizes: Sequence[float] = ()

    def __call__(self, x: Tensor, t: Time, d: Time = 0.0) -> Tensor:
        return self.velocity(self.call(x, t, d))

    def call(self, x: Tensor, t: Time, d: Time = 0.0) -> Call:
        if self.step_sizes and not isinstance(d, Tensor):
            d = max((size for size in self.step_sizes if size < 1.001 * d), default=min(self.step_sizes))
        t, d = _for_each(t, x), _for_each(d, x)
        least = 0.0 if self.parametrization.needs_step and not self.parametrization.untold else self.min_step
        step = torch.zeros_like(d) if least is None else d * (d >= least)
        return Call(x, t, d, self.network(*self.parametrization.inputs(x, t), step, **self.condition))

    def velocity(self, call: Call) -> Tensor:
        return self.parametrization.velocity(call.output, call.x, call.t, call.d)

    def rows(self, rows: slice) -> Self:
        """The same model for some of the samples."""
        return replace(self, condition={name: value[rows] for name, value in self.condition.items()})

    def mean(self, values: Tensor) -> Tensor:
        """The mean over each sample's dimensions, of shape (B,)."""
        return values.flatten(1).mean(1)

    def norm(self, residual: Tensor) -> Tensor:
        """`|residual|^2`, per dimension."""
        return self.mean(residual.square())

    def flow_error(self, call: Call, batch: Batch) -> Tensor:
        """How far a call on the true path is from the true velocity."""
        return self.norm(self.velocity(call) - batch.velocity)

    def shortcut_error(self, call: Call, teacher: Self, first: Call, second: Call) -> Tensor:
        """How far a step is from the teacher's two half steps."""
        return self.norm(self.velocity(call) - (teacher.velocity(first) + teacher.velocity(second)) / 2)


def guided(network: Network, null: Mapping[str, Tensor], strength: float) -> Network:
    """Classifier-free guidance, `(1 + w) f(condition) - w f(null)`, from one batch of twice the size."""

    def guide(x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
        both = {name: torch.cat([null.get(name, value), value]) for name, value in condition.items()}
        unconditional, conditional = network(*(torch.cat([part, part]) for part in (x, t, d)), **both).chunk(2)
        return unconditional.lerp(conditional, 1 + strength)

    return guide if strength else network


def _for_each(value: Time, x: Tensor) -> Tensor:
    return value.to(x.dtype).expand(len(x)) if isinstance(value, Tensor) else x.new_full((len(x),), value)
