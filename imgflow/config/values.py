"""Typed options: what a class accepts, and how a user's value becomes one."""

import inspect
import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from imgflow.errors import UserError, suggest

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Help:
    """Annotates an option with its line of `--help` and its bounds."""

    text: str
    least: float | None = None
    most: float | None = None
    above: float | None = None


@dataclass(frozen=True)
class Option:
    type: Any
    default: Any
    help: Help

    def convert(self, key: str, value: Any) -> Any:
        try:
            converted = _convert(value, self.type)
        except (TypeError, ValueError, HydraException):
            choices = self.choices
            hint = suggest(str(value), choices) if choices else f"It must be {_describe(self.type)}."
            raise UserError(f"{key}={value} is not valid. {hint}") from None
        for number in converted if isinstance(converted, tuple) else [converted]:
            if isinstance(number, int | float):
                self._check_bounds(key, number)
        return converted

    @property
    def choices(self) -> list[str]:
        kind = _without_none(self.type)
        kind = get_args(kind)[0] if get_origin(kind) is tuple else kind
        return list(get_args(kind)) if get_origin(kind) is Literal else []

    def _check_bounds(self, key: str, number: float) -> None:
        least, most, above = self.help.least, self.help.most, self.help.above
        if least is not None and number < least:
            raise UserError(f"{key}={number} is too small. It must be at least {least}.")
        if above is not None and number <= above:
            raise UserError(f"{key}={number} is too small. It must be above {above}.")
        if most is not None and number > most:
            raise UserError(f"{key}={number} is too large. It must be at most {most}.")


def options_of(kind: Callable[..., Any], skip: Collection[str] = ()) -> dict[str, Option]:
    """The options of a class or function, from its signature."""
    holder = kind.__init__ if inspect.isclass(kind) and not hasattr(kind, "__dataclass_fields__") else kind
    hints, options = get_type_hints(holder, include_extras=True), {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in skip or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint, help_ = hints.get(name, Any), Help("")
        if get_origin(hint) is Annotated:
            hint, *notes = get_args(hint)
            help_ = next((note for note in notes if isinstance(note, Help)), help_)
        options[name] = Option(hint, parameter.default, help_)
    return options


def convert_all(
    options: Mapping[str, Option], values: Mapping[str, Any], prefix: str = "", also: Collection[str] = ()
) -> dict[str, Any]:
    """Every option's value: the given one, converted, or else its default. `also` are keys to suggest."""
    for name in sorted(values.keys() - options.keys()):
        known = [prefix + other for other in (*options, *also)]
        raise UserError(f"There is no key {prefix}{name}. {suggest(prefix + name, known)}")
    for name, option in options.items():
        if name not in values and option.default is REQUIRED:
            raise UserError(f"{prefix}{name}= is missing. {option.help.text}")
    return {n: o.convert(prefix + n, values[n]) if n in values else o.default for n, o in options.items()}


def _without_none(kind: Any) -> Any:
    """Also without the words that may stand for a value."""
    if get_origin(kind) in (Union, UnionType):
        kinds = [part for part in get_args(kind) if part is not NoneType]
        kinds = [part for part in kinds if get_origin(part) is not Literal] or kinds
        return kinds[0] if len(kinds) == 1 else Any
    return kind


def _convert(value: Any, hint: Any) -> Any:
    kind = _without_none(hint)
    if NoneType in get_args(hint) and (value is None or value == "null"):
        return None
    if any(get_origin(part) is Literal and value in get_args(part) for part in get_args(hint)) and kind is int:
        return value
    if get_origin(kind) is Literal:
        word = str(value).lower() if isinstance(value, bool) else value
        return get_args(kind)[get_args(kind).index(word)]
    if kind is str:
        # Text is never parsed, so that a path may hold any character, and a folder may be called 1e3.
        if not isinstance(value, str | int | os.PathLike) or isinstance(value, bool) or value == "":
            raise TypeError
        return str(value)
    if get_origin(kind) in (tuple, list):
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return get_origin(kind)(_convert(item, get_args(kind)[0]) for item in items)
    if isinstance(value, str):
        value = OverridesParser.create().parse_rule(value, "element")
        value = getattr(value, "text", value)
    if kind not in (bool, int, float):
        return value
    if isinstance(value, bool) != (kind is bool) or not math.isfinite(value) or kind(value) != value:
        raise ValueError
    return kind(value)


def _describe(hint: Any) -> str:
    kind = _without_none(hint)
    if get_origin(kind) in (tuple, list):
        return f"a list such as [a,b], each {_describe(get_args(kind)[0])}"
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "a name or a path"}
    words = [word for part in get_args(hint) if get_origin(part) is Literal for word in get_args(part)]
    return " or ".join([names.get(kind, "a number, a word or a list"), *words])
