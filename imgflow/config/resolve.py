"""From a recipe and the user's settings to one typed `Config`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self

from typing_extensions import TypeVar

from imgflow import flow
from imgflow.config.choices import CHOICES, MENUS, Choice, Menu
from imgflow.config.layers import Layers, choice_options, choose, merged, with_preset
from imgflow.config.own_code import CODE
from imgflow.config.recipes import Settings, base_and_settings, flatten, shipped, shown
from imgflow.config.schema import AdamW, Ema, Eval, General, Sampling, Train, Unaligned
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError, suggest
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import default_device

# Length, time limit, logging and memory: they name no run folder, and may change when a run resumes.
FREE_KEYS = frozenset(
    {"run_dir", *(f"train.{name}" for name in options_of(Train) if name not in ("batch_size", "precision"))}
)


class Data(Protocol):
    @property
    def source(self) -> str: ...


D = TypeVar("D", bound=Data, default=Data, covariant=True)
E = TypeVar("E", bound=Eval, default=Eval, covariant=True)


@dataclass(frozen=True)
class Schema:
    """The settings of one task."""

    data: type
    sample: type[Sampling]
    eval: type[Eval]
    models: Menu
    conditions: Menu
    objections: Callable[["Config[Any, Any]"], Iterable[str]]  # to settings that cannot work together
    paths: Collection[str] = ()  # keys, beside `data.source` and `init_from`, that may name a file
    sources: Collection[str] = ()  # the built-in values of `data.source`
    alignments: Menu = Menu({"none": Unaligned})  # noqa: RUF009 (it is a tuple)

    @property
    def sections(self) -> dict[str, type]:
        return {"data": self.data, "ema": Ema, "train": Train, "sample": self.sample, "eval": self.eval}

    @property
    def menus(self) -> dict[str, Menu]:
        return {"model": self.models, "condition": self.conditions, "align": self.alignments, **MENUS}

    @property
    def path_keys(self) -> set[str]:
        return {"data.source", "init_from", *self.paths}


@dataclass(frozen=True)
class Config(Generic[D, E]):
    schema: Schema
    recipe: str
    given: tuple[str, ...]  # the keys that the user set
    general: General
    data: D
    model: Choice[Any]
    condition: Choice[Any]
    align: Choice[Any]
    objective: Choice[flow.Objective]
    coupling: Choice[flow.Coupling]
    times: Choice[flow.timing.Times]
    schedule: Choice[flow.timing.Schedule]
    optimizer: Choice[AdamW]
    ema: Ema
    train: Train
    sample: Sampling
    eval: E

    @property
    def settings(self) -> Settings:
        """Every key and its value."""
        choices = {name: {"name": getattr(self, name).name, **getattr(self, name).options} for name in CHOICES}
        return flatten(asdict(self.general) | choices | {n: asdict(getattr(self, n)) for n in self.schema.sections})

    @property
    def parametrization(self) -> type[flow.Parametrization]:
        return flow.PARAMETRIZATIONS[self.general.parametrization]

    @property
    def source_hashes(self) -> dict[str, str]:
        """Of the user's own classes."""
        return {name: CODE[choice.kind].digest for name in CHOICES if (choice := getattr(self, name)).own}

    @property
    def identity(self) -> str:
        """A hash of the user's own settings, and of the files that define the user's classes."""
        own = {key: value for key, value in self.settings.items() if key in self.given and key not in FREE_KEYS}
        return fingerprint(self.recipe, own, {name: code[:16] for name, code in self.source_hashes.items()})[:8]

    @property
    def run_dir(self) -> Path:
        return Path(self.general.run_dir or f"runs/{self.recipe}-{self.identity}").expanduser()

    def with_steps(self, steps: int) -> Self:
        return replace(self, train=replace(self.train, steps=steps))


def compose(recipe: str, given: Settings, inherited: Settings, schema_of: Callable[[str], Schema]) -> Config:
    base, from_file = base_and_settings(recipe)
    given = from_file | given
    schema = schema_of(given.get("task", shipped(base)["task"]))
    given |= {key: _absolute(given[key], schema) for key in given.keys() & schema.path_keys}
    unscoped = {f"{key.partition('.')[0]}.{key.rpartition('.')[2]}" if "." in key else key for key in given}
    return build(schema, base, [*_for_this_machine(shipped(base)), inherited, given], tuple(sorted(unscoped)))


def _for_this_machine(recipe: Mapping[str, Any]) -> Layers:
    """What a recipe has under `cpu:` holds where there is no GPU. A run keeps what it started with."""
    on_cpu = flatten({key.removeprefix("cpu."): value for key, value in recipe.items() if key.startswith("cpu.")})
    usual = {key: value for key, value in recipe.items() if not key.startswith("cpu.")}
    return [usual, on_cpu] if on_cpu and default_device().type == "cpu" else [usual]


def build(schema: Schema, recipe: str, layers: Layers, given: tuple[str, ...]) -> Config:
    """Merges the layers, and types and checks every setting."""
    for key in merged(layers):
        section, dot, _ = key.partition(".")
        if section not in ((*CHOICES, *schema.sections) if dot else options_of(General)):
            raise UserError(f"There is no key {key}. {_suggest_key(key, schema)}")
    objective = _choice("objective", schema, layers)
    layers = with_preset(layers, "objective.name", objective.build().preset)
    for section in ("condition", "align"):
        if f"{section}.name" in merged(layers):
            layers = with_preset(layers, f"{section}.name", _choice(section, schema, layers).build().preset)
    parametrization = flow.PARAMETRIZATIONS[_section("", General, layers).parametrization]
    layers = with_preset(layers, "parametrization", parametrization.preset)
    parts = {name: _section(f"{name}.", kind, layers) for name, kind in schema.sections.items()}
    model = parts["model"] = _choice("model", schema, layers, parts["data"], objective.build())
    parts["optimizer"] = _choice("optimizer", schema, layers, None if model.own else model.build().widest)
    parts["condition"] = _choice("condition", schema, layers, parts["data"])
    parts |= {name: _choice(name, schema, layers) for name in CHOICES if name not in parts}
    return Config(schema, recipe, given, _section("", General, layers), **parts)


def _section(prefix: str, kind: type, layers: Layers) -> Any:
    flat = merged(layers)
    values = {k.removeprefix(prefix): v for k, v in flat.items() if (k.startswith(prefix) if prefix else "." not in k)}
    return _construct(prefix.rstrip("."), kind, convert_all(options_of(kind), values, prefix))


def _choice(section: str, schema: Schema, layers: Layers, *circumstances: object) -> Choice[Any]:
    """A class may fit its defaults to the circumstances: a backbone to the data, and Muon to the backbone."""
    name, kind, values = choose(section, schema.menus[section], layers)
    if circumstances and hasattr(fitting := getattr(kind, "func", kind), "defaults_for"):
        values = fitting.defaults_for(*circumstances) | values
    choice: Choice[Any] = Choice(name, kind, convert_all(choice_options(kind), values, f"{section}."))
    if not (choice.own and section == "model"):
        _construct(f"{section}={name}", kind, choice.options)
    return choice


def _construct(label: str, kind: type, options: Settings) -> Any:
    try:
        return kind(**options)
    except ValueError as error:
        raise UserError(f"{label}: {error}.") from error


def _suggest_key(key: str, schema: Schema) -> str:
    if key in schema.sections:
        return f"It is a section: set {key}.<name>, which `imgflow train --help` lists."
    kinds = schema.sections | {"optimizer": AdamW, "model": next(iter(schema.models.entries.values()))}
    keys = [f"{section}.{name}" for section, kind in kinds.items() for name in options_of(kind)]
    if homes := [known for known in keys if known.endswith(f".{key}")]:
        return f"Did you mean {' or '.join(homes)}?"
    hint = suggest(shown(key), ["recipe", *options_of(General), *CHOICES, *keys])
    return hint if hint.startswith("Did") else "`imgflow train --help` lists them."


def _absolute(value: Any, schema: Schema) -> Any:
    """A run finds its data from any directory. A bare name is left alone unless it names a file here."""
    if not isinstance(value, str | os.PathLike) or not value or value in schema.sources:
        return value
    path = Path(value).expanduser()
    if not path.exists():
        return str(value)
    return str(
        path.parent.resolve() / path.name if path.is_file() else path.resolve()
    )  # a linked file keeps its suffix
