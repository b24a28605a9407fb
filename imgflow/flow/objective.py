"""What an objective is, and the plain one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Generator, Tensor

from imgflow.flow.estimators import hutchinson_variance
from imgflow.flow.model import Call, Model
from imgflow.flow.path import Batch, Draw
from imgflow.flow.timing import Timing


class Objective:
    """First `draw` all that is random, for the global batch. Then `loss` is a pure function of any rows of it.

    The attributes and properties are its traits, by which settings are checked and the sampler is chosen.
    """

    uses_schedule: ClassVar[bool] = True  # whether the loss depends on the steps that `schedule` draws
    uses_model_errors: ClassVar[bool] = True  # whether it measures by `Model`'s errors, which may be cross-entropies
    differentiates_in_time: ClassVar[bool] = False
    min_batch: ClassVar[int] = 1

    @property
    def min_step(self) -> float | None:
        """The `Model.min_step` to train and sample with: None if the network is not told the step."""
        return None

    @property
    def needs_step(self) -> bool:
        return self.min_step is not None

    @property
    def period(self) -> int:
        """After how many rows of the global batch the treatment of a row repeats."""
        return 1

    @property
    def calls_in_a_row(self) -> int:
        return 1

    @property
    def needs_gaussian_noise(self) -> bool:
        return False

    @property
    def differentiates_network(self) -> bool:
        """Whether `loss` takes derivatives itself, which rules out compilation and gradient checkpointing."""
        return self.differentiates_in_time or self.needs_gaussian_noise

    @property
    def preset(self) -> dict[str, Any]:
        """The settings that choosing it brings. Only Euler's solver tells a model its step."""
        return {"sample.solver": "euler", "sample.steps": 1, "sample.grid": "uniform"} if self.needs_step else {}

    def draw(self, shape: Sequence[int], timing: Timing, generator: Generator) -> Draw:
        """Times and steps for data of this shape."""
        n = shape[0]
        return timing.at(timing.times(n, generator), timing.schedule(n, 1, timing.progress, generator))

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        """One loss a sample, of shape (B,). `teacher` is the model with the averaged weights."""
        raise NotImplementedError

    def terms(self, model: Model, batch: Batch, teacher: Model) -> dict[str, Tensor]:
        """What the trainer sums and logs. Override it in place of `loss` to log the parts of a loss by name."""
        return {"objective": self.loss(model, batch, teacher)}


@dataclass(frozen=True)
class Regularised(Objective):
    """The variance-aware add-on `lambda |v_1|^2`.

    `lambda` is `variance * exp(variance_rate * t)`, or `variance` times Hutchinson's estimate of `Var(x0 | x_t)`.
    """

    variance: float = 0.0
    variance_estimate: Literal["exponential", "hutchinson"] = "exponential"
    variance_rate: float = 4.0

    def __post_init__(self) -> None:
        if self.variance < 0:
            raise ValueError("variance must not be negative")
        if self.variance_estimate == "hutchinson" and not self.variance:
            raise ValueError("variance_estimate has no effect while variance is 0")

    @property
    def needs_gaussian_noise(self) -> bool:
        return self.variance_estimate == "hutchinson"

    def with_probe(self, draw: Draw, shape: Sequence[int], generator: Generator) -> Draw:
        if self.variance_estimate != "hutchinson":
            return draw
        return draw._replace(probe=torch.randn(*shape, generator=generator, device=generator.device))

    def regulariser(self, model: Model, batch: Batch, first: Call) -> Tensor | float:
        if not self.variance:
            return 0.0
        if batch.probe is None:
            scale = torch.exp(self.variance_rate * batch.t)
        else:
            scale = hutchinson_variance(model, first.x, batch.t, batch.d, batch.probe).clamp_min(0)
        return self.variance * scale * model.norm(model.velocity(first))


@dataclass(frozen=True)
class Flow(Regularised):
    """Flow matching: `|v_1 - v|^2`."""

    uses_schedule = False

    def draw(self, shape: Sequence[int], timing: Timing, generator: Generator) -> Draw:
        return self.with_probe(super().draw(shape, timing, generator), shape, generator)

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        call = model.call(batch.x, batch.t, batch.d)
        return batch.weight.square() * model.flow_error(call, batch) + self.regulariser(model, batch, call)
