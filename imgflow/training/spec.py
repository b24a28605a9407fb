"""All that shared code knows of a task, and what it hands to the task's commands."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import torch

from imgflow.config.recipes import Settings
from imgflow.config.resolve import Config
from imgflow.config.values import Help
from imgflow.models.trained import Trained
from imgflow.runtime.ranks import Ranks
from imgflow.training.task import Scores, Task

Count = Annotated[int, Help("", least=1)]
Seed = Annotated[int, Help("", least=0, most=2**32 - 1)]
NO_PATH = "any other text that a command is given may name an input"
Word = Annotated[str, NO_PATH]
M = TypeVar("M", bound=Trained[Any])
T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Writes:
    """Annotates a command's key that names an output, so that it is guarded before any work."""

    suffixes: tuple[str, ...] = ()  # of the files that it may name; none for any
    folder: bool = False  # whether it may name a new folder instead, or with no suffixes must


@dataclass(frozen=True)
class Context:
    ranks: Ranks
    load: Callable[[str], Trained]  # opens any other MODEL


@dataclass(frozen=True)
class ModelContext(Context, Generic[M]):
    model: M
    sampling: Any  # of the model's `schema.sample`
    run: Settings  # of the model's run, if it lies in one


@dataclass(frozen=True)
class TaskSpec(Generic[M, T]):
    """The keyword arguments of a command's function are the keys of that command."""

    model: type[M]  # with the task's settings and checks, and its rules for fine-tuning
    task: Callable[[Config[Any, Any], Ranks, M | None], T]
    sample: Callable[..., None]
    evaluate: Callable[..., Scores]
    evaluate_samples: Callable[..., Scores]
    owns_samples: Callable[[str, str], bool]  # from the names of the samples and of the reference
    audit: Callable[[T, Path], list[str]]
    curves: tuple[str, ...]  # the scores that a report draws over the steps
    data_defaults: Callable[[Config[Any, Any]], Settings] = lambda config: {}  # of a new run, from a look at its data
    shares_pairings: bool = False  # whether they cost enough, beside a step, for a study to keep them
    open_pipeline: Callable[[Path, str | None, torch.device], M] | None = None  # a diffusers folder with no card
