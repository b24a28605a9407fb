"""Train, sample and evaluate flow-matching models. torch is imported when it is first needed."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from imgflow.errors import Diverged, Interrupted, UserError

if TYPE_CHECKING:
    from imgflow.runs.run import Run

__all__ = ["Diverged", "Interrupted", "UserError", "load", "train"]


def train(recipe: str | PathLike[str] | None = None, settings: Mapping[str, Any] | None = None) -> "Run":
    """Trains or resumes a recipe, with settings such as `{"train.steps": 1000}`."""
    from imgflow.api.training import train

    return train(None if recipe is None else str(recipe), settings or {})


def load(model: str | PathLike[str], device: str | None = None, trust_code: bool = False) -> Any:
    """Opens a run, a model folder or a Hugging Face id. The result has a `sample` method.

    A model whose network is a user's own class opens only with `trust_code`, since that class must be imported.
    """
    from imgflow.api.models import load
    from imgflow.runtime.ranks import alone

    return load(str(model), alone(device).device, trust_code)
