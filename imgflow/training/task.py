"""All that the trainer knows of images, points or text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from imgflow.models.trained import Trained

Scores = dict[str, Any]  # metrics by name, beside `n`, `nfe` and `protocol`


@dataclass(frozen=True)
class Request:
    """Asks for `rows` of batch number `index`. All that is random is drawn for the whole batch, from `generator`."""

    index: int
    size: int
    rows: slice
    seed: int
    generator: torch.Generator
    held_out: bool
    compiled: Callable[[Any], Any] = lambda function: function  # for the task's work on whole batches

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.size, *shape, generator=self.generator, device=self.generator.device)[self.rows]

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(self.size, *shape, generator=self.generator, device=self.generator.device)[self.rows]

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability


class Examples(NamedTuple):
    data: Tensor
    noise: Tensor
    condition: Mapping[str, Tensor] = {}  # a plain dict, which torch can copy and compile
    classes: Tensor | None = None  # noise is paired within each

    def rows(self, rows: slice) -> "Examples":
        condition = {name: value[rows] for name, value in self.condition.items()}
        return Examples(self.data[rows], self.noise[rows], condition)


class Selection(NamedTuple):
    """The metric that chooses `best/`, among the models whose other metrics are within their `limits`."""

    metric: str
    higher_is_better: bool = False
    limits: Mapping[str, float] = MappingProxyType({})

    def objection(self, scores: Scores) -> str | None:
        over = (
            f"{name} is {scores[name]:.3g}, over {most:g}" for name, most in self.limits.items() if scores[name] > most
        )
        return next(over, None)


class Scored(NamedTuple):
    """What is left of an evaluation when the device has done its part. The main process calls these, in any thread."""

    scores: Callable[[], Scores]
    preview: Callable[[Path], Path]  # writes some of the samples to this stem with a suffix


class Task(Protocol):
    fingerprint: str  # of the data's content
    selection: Selection
    held_out: int  # how many examples are kept for validation
    gaussian_noise: bool

    @property
    def summary(self) -> str:
        """The data, in a line."""

    @property
    def model(self) -> Trained:
        """Holds the averaged weights during training."""

    def examples(self, request: Request) -> Examples: ...

    def prepare_evaluation(self) -> None:
        """Fetches what scoring needs, so that a run that can't be scored fails before its first step."""

    def score(self, model: Any, sampling: Any, n: int, seed: int, final: bool) -> Scored:
        """Called by every process."""


@runtime_checkable
class Previewing(Protocol):
    """A task whose progress is worth seeing even when nothing is scored."""

    def preview(self, model: Any, sampling: Any, seed: int, n: int | None = None) -> Callable[[Path], Path]:
        """Draws `n` samples or a few, in the main process alone. The result is as in `Scored`."""
