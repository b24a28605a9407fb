"""Settings that choose a class, by a built-in name or by the import path of the user's own."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from torch import nn

from imgflow import flow
from imgflow.config.schema import AdamW, Muon
from imgflow.errors import UserError, first_line, suggest

T = TypeVar("T")

BUILT_IN: dict[str, dict[str, type]] = {
    "objective": {
        "flow": flow.Flow,
        "unrolled": flow.Unrolled,
        "consistency": flow.Consistency,
        "shortcut": flow.Shortcut,
        "meanflow": flow.MeanFlow,
    },
    "coupling": {"independent": flow.Independent, "ot": flow.ExactOT, "sinkhorn": flow.Sinkhorn},
    "times": {"uniform": flow.Uniform, "logit_normal": flow.LogitNormal},
    "schedule": {"constant": flow.Constant, "geometric": flow.Geometric, "curriculum": flow.Curriculum},
    "optimizer": {"adamw": AdamW, "muon": Muon},
}
CHOICES = ("model", *BUILT_IN)
OWN_BASES: dict[str, type] = {"model": nn.Module, "objective": flow.Objective, "coupling": flow.Coupling}


@dataclass(frozen=True)
class Choice(Generic[T]):
    name: str
    kind: Callable[..., T]
    options: dict[str, Any]

    @property
    def own(self) -> bool:
        return is_import_path(self.name)

    def build(self, **given: Any) -> T:
        return self.kind(**given, **self.options)

    def source_hash(self) -> str:
        """A hash of the files that define a class of the user's and its bases, other than imgflow's and torch's."""
        digest = hashlib.sha256()
        for base in inspect.getmro(self.kind):  # type: ignore[arg-type]
            file = getattr(sys.modules.get(base.__module__), "__file__", None)
            if file and base.__module__.split(".")[0] not in ("imgflow", "torch", "abc", "typing"):
                digest.update(Path(file).read_bytes())
        return digest.hexdigest()[:16]


def is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def find_class(section: str, name: str, built_in: Mapping[str, type]) -> type:
    """A built-in class by name, or the user's from `file.py:Class`, `module:Class` or `module.Class`."""
    if name in built_in:
        return built_in[name]
    if section not in OWN_BASES or not is_import_path(name):
        raise UserError(f"{section}={name} is not known. {suggest(name, built_in)}")
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    try:
        kind = getattr(_import(where), attribute)
    except Exception as error:
        raise UserError(
            f"{section}={name} can't be imported ({type(error).__name__}: {first_line(error)}). "
            "Name it as file.py:Class or package.module:Class."
        ) from error
    base = OWN_BASES[section]
    if not (inspect.isclass(kind) and issubclass(kind, base)):
        raise UserError(f"{section}={name} must be a subclass of {base.__module__}.{base.__name__}.")
    return kind


def _import(where: str) -> ModuleType:
    if not where.endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")
        return importlib.import_module(where)
    path = Path(where).expanduser().resolve()
    source = path.read_bytes()
    # Named by content and compiled afresh, so that an edited file is never served from an earlier import.
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
