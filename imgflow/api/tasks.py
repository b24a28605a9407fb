"""The tasks, each imported only when it is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from imgflow.config.recipes import Settings, flatten
from imgflow.config.resolve import Config, compose
from imgflow.errors import UserError, suggest
from imgflow.training.spec import TaskSpec

# Samples on disk go to the first that owns them.
TASKS = {"points": "points", "text": "text", "fields": "images.fields", "images": "images"}
DEFAULT_RECIPE = "digits"


def spec_of(task: str) -> TaskSpec[Any, Any]:
    if task not in TASKS:
        raise UserError(f"There is no task called {task}. {suggest(str(task), TASKS)} A newer imgflow may have it.")
    spec: TaskSpec[Any, Any] = import_module(f"imgflow.{TASKS[task]}.commands").SPEC
    return spec


def resolve(recipe: str | None, settings: Mapping[str, Any], inherited: Settings | None = None) -> Config:
    given = flatten(settings)
    name = str(given.pop("recipe", None) or recipe or DEFAULT_RECIPE)
    return compose(name, given, inherited or {}, lambda task: spec_of(task).model.schema)
