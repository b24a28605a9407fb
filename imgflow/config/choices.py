"""Settings that choose a class, by a built-in name or by the import path of the user's own."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from imgflow import flow
from imgflow.config.own_code import import_class
from imgflow.config.schema import AdamW, Muon
from imgflow.errors import UserError, first_line, suggest

T = TypeVar("T")


class Menu(NamedTuple):
    """What one setting can choose. The first entry is the default, and a `partial` is a class with other defaults."""

    entries: Mapping[str, Callable[..., Any]]
    bases: tuple[type, ...] = ()  # from one of which a user's own class must derive


MENUS = {
    "objective": Menu(
        {
            "flow": flow.Flow,
            "unrolled": flow.Unrolled,
            "consistency": flow.Consistency,
            "shortcut": flow.Shortcut,
            "meanflow": flow.MeanFlow,
        },
        (flow.Objective,),
    ),
    "coupling": Menu(
        {"independent": flow.Independent, "ot": flow.ExactOT, "sinkhorn": flow.Sinkhorn}, (flow.Coupling,)
    ),
    "times": Menu({"uniform": flow.Uniform, "logit_normal": flow.LogitNormal}),
    "schedule": Menu({"constant": flow.Constant, "geometric": flow.Geometric, "curriculum": flow.Curriculum}),
    "optimizer": Menu({"adamw": AdamW, "muon": Muon}),
}
CHOICES = ("model", "condition", "align", *MENUS)  # each task has its own menus for the first three


@dataclass(frozen=True)
class Choice(Generic[T]):
    name: str
    kind: Callable[..., T]
    options: dict[str, Any]

    @property
    def own(self) -> bool:
        return is_import_path(self.name)

    def build(self) -> T:
        return self.kind(**self.options)


def is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def find_class(section: str, name: str, menu: Menu, saved: Path | None = None) -> Any:
    """A built-in class by name, or the user's, from where the name points or from a model's `saved` copy."""
    if name in menu.entries:
        return menu.entries[name]
    if not menu.bases or not is_import_path(name):
        raise UserError(f"{section}={name} is not known. {suggest(name, menu.entries)}")
    try:
        kind = import_class(name, saved)
    except Exception as error:
        raise UserError(
            f"{section}={name} can't be imported ({type(error).__name__}: {first_line(error)}). "
            "Name it as file.py:Class or package.module:Class."
        ) from error
    if not (inspect.isclass(kind) and issubclass(kind, menu.bases)):
        raise UserError(f"{section}={name} must be a subclass of {' or '.join(base.__name__ for base in menu.bases)}.")
    return kind
