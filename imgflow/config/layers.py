"""How settings merge.

The layers are the recipe, what a fine-tuned model inherits, and the user's settings, and a later layer wins. A choice
brings its preset as a layer just beneath the first one that makes that choice. An option belongs to the choice that it
was written for, and carries over to another choice only if both inherit it from one class.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from imgflow.config.choices import Menu, find_class
from imgflow.config.recipes import Settings
from imgflow.config.values import Option, options_of
from imgflow.errors import UserError, suggest

Layers = Sequence[Mapping[str, Any]]


def merged(layers: Layers) -> Settings:
    """A length in minutes replaces an earlier length in steps."""
    flat: Settings = {}
    for layer in layers:
        if layer.get("train.minutes"):
            flat.pop("train.steps", None)
        flat |= layer
    return flat


def with_preset(layers: Layers, key: str, preset: Mapping[str, Any]) -> Layers:
    chosen = merged(layers).get(key)
    first = next(i for i, layer in enumerate(layers) if layer.get(key) == chosen)
    return [*layers[:first], preset, *layers[first:]]


def choose(section: str, menu: Menu, layers: Layers) -> tuple[str, Any, Settings]:
    """The chosen name, its class, and its options. `objective.shortcut.share` is written for a choice not made."""
    current = next(iter(menu.entries))
    name = str(merged(layers).get(f"{section}.name", current))
    kind, values = find_class(section, name, menu), {}
    for layer in layers:
        current = str(layer.get(f"{section}.name", current))
        for key, value in layer.items():
            if key.startswith(f"{section}.") and key != f"{section}.name":
                scope, _, option = key.removeprefix(f"{section}.").rpartition(".")
                owner = find_class(section, scope or current, menu)
                if option not in (known := choice_options(owner)):
                    hint = suggest(option, known) if known else "It has no options."
                    raise UserError(f"There is no key {key} for {section}={scope or current}. {hint}")
                if _declaring_class(owner, option) is _declaring_class(kind, option):
                    values[option] = value
    return name, kind, values


def choice_options(kind: Any) -> dict[str, Option]:
    """A network's `shape` comes from the data."""
    return options_of(kind, skip=["shape"])


def _declaring_class(kind: Any, option: str) -> type | None:
    bases = reversed(getattr(kind, "func", kind).__mro__)
    return next((base for base in bases if "__init__" in vars(base) and option in options_of(base.__init__)), None)
