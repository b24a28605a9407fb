"""What a task's `sample` and `evaluate` commands are handed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from imgflow.config.values import Help
from imgflow.runtime.ranks import Ranks

Count = Annotated[int, Help("", least=1)]
Seed = Annotated[int, Help("", least=0, most=2**32 - 1)]


@dataclass(frozen=True)
class Context:
    ranks: Ranks
    load: Callable[[str], Any]  # opens any other MODEL
    model: Any = None  # None when samples on disk are scored
    sampling: Any = None
    run: dict[str, Any] = field(default_factory=dict)  # the settings of the model's run, if it lies in one
