"""Typed options: what a class accepts, and how a user's value becomes one."""

import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from pydantic import ConfigDict, TypeAdapter, ValidationError

from imgflow.errors import UserError, suggest

PLAIN = {bool: "true or false", int: "a whole number", float: "a number", str: "a name or a path"}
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
    notes: tuple[Any, ...] = ()  # its annotations

    def convert(self, key: str, value: Any) -> Any:
        for reading in _readings(value):
            with suppress(ValidationError):
                converted = _validator(self.type).validate_python(reading)
                # pydantic would take true for 1, and 1 for true.
                if isinstance(converted, bool) == isinstance(reading, bool) and converted != "":
                    for number in converted if isinstance(converted, tuple) else [converted]:
                        if isinstance(number, int | float):
                            self._check_bounds(key, number)
                    return converted
        raise UserError(f"{key}={value} is not valid. {self._hint(value)}")

    @property
    def choices(self) -> list[str]:
        return [leaf for leaf in _leaves(self.type) if isinstance(leaf, str)]

    def _hint(self, value: Any) -> str:
        if self.choices == _leaves(self.type):
            return suggest(str(value), self.choices)
        kinds = " or ".join(dict.fromkeys(PLAIN.get(leaf, str(leaf)) for leaf in _leaves(self.type)))
        return (
            f"It must be a list such as [a,b], each {kinds}." if "tuple" in str(self.type) else f"It must be {kinds}."
        )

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
    holder: Any = kind.func if isinstance(kind, partial) else kind
    if inspect.isclass(holder) and not is_dataclass(holder):
        holder = holder.__init__
    hints, options = get_type_hints(holder, include_extras=True), {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in skip or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint, notes = hints.get(name, Any), list[Any]()
        if get_origin(hint) is Annotated:
            hint, *notes = get_args(hint)
        help_ = next((note for note in notes if isinstance(note, Help)), Help(""))
        options[name] = Option(hint, parameter.default, help_, tuple(notes))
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


def _leaves(hint: Any) -> list[Any]:
    """The plain types and the literal words of which a hint is made."""
    if parts := get_args(hint):
        return [leaf for part in parts for leaf in _leaves(part)]
    return [] if hint in (NoneType, ...) else [hint]


@cache
def _validator(hint: Any) -> TypeAdapter[Any]:
    """Settings are stored as YAML, so a value for any other class of the user's stays as it was written."""
    plain = all(leaf in PLAIN or isinstance(leaf, str | int) for leaf in _leaves(hint))
    return TypeAdapter(hint if plain else Any, config=ConfigDict(allow_inf_nan=False))


def _readings(value: Any) -> Iterator[Any]:
    """What a value may stand for. An option takes the first that fits its type, so a folder may be called 1e3."""
    if isinstance(value, str):
        with suppress(HydraException):
            parsed = OverridesParser.create().parse_override(f"key={value}")
            if not parsed.is_sweep_override() and not isinstance(parsed.value(), str):
                yield parsed.value()
        yield from (value, [item.strip() for item in value.strip("[]").split(",") if item.strip()])
    else:
        yield from (value, [value])
        if isinstance(value, int | os.PathLike):
            yield str(value).lower() if isinstance(value, bool) else str(value)
