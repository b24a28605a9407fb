"""From a recipe and the user's settings to one checked `Config`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from imgflow import flow
from imgflow.config.choices import BUILT_IN, CHOICES, Choice, find_class
from imgflow.config.recipes import DEFAULT_RECIPE, Settings, base_and_settings, flatten, names_in, shipped, shown
from imgflow.config.schema import AdamW, Ema, General, Train
from imgflow.config.tasks import SECTIONS
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError, suggest
from imgflow.images.settings import unet_for
from imgflow.runtime.files import fingerprint

# Length, time limit, logging and memory: they name no run folder, and may change when a run resumes.
FREE_KEYS = frozenset(
    {"run_dir", *(f"train.{name}" for name in options_of(Train) if name not in ("batch_size", "precision"))}
)
PATH_KEYS = ("data.source", "init_from", "eval.weights", "model.pretrained", "eval.judge", "eval.bertscore_model")
KNOWN_SOURCES = ("digits", "cifar10", "celeba", "circle", "moons", "s_curve", "swiss_roll")
PLAIN_SECTIONS = ("data", "ema", "train", "sample", "eval")


@dataclass(frozen=True)
class Config:
    recipe: str
    general: General
    data: Any
    model: Choice[Any]
    objective: Choice[flow.Objective]
    coupling: Choice[flow.Coupling]
    times: Choice[flow.timing.Times]
    schedule: Choice[flow.timing.Schedule]
    optimizer: Choice[AdamW]
    ema: Ema
    train: Train
    sample: Any
    eval: Any
    given: tuple[str, ...] = ()  # the keys that the user set

    @property
    def settings(self) -> Settings:
        """Every key and its value."""
        flat = asdict(self.general)
        for section in CHOICES:
            choice = getattr(self, section)
            flat |= flatten({section: {"name": choice.name, **choice.options}})
        return flat | flatten({name: asdict(getattr(self, name)) for name in PLAIN_SECTIONS})

    @property
    def source_hashes(self) -> dict[str, str]:
        """Of the user's own classes."""
        return {name: choice.source_hash() for name in CHOICES if (choice := getattr(self, name)).own}

    @property
    def identity(self) -> str:
        """A hash of the user's own settings and code."""
        settings = self.settings
        own = {key: settings[key] for key in self.given if key not in FREE_KEYS}
        return fingerprint(self.recipe, own, self.source_hashes)[:8]

    @property
    def run_dir(self) -> Path:
        return Path(self.general.run_dir or f"runs/{self.recipe}-{self.identity}").expanduser()

    def with_steps(self, steps: int) -> "Config":
        return replace(self, train=replace(self.train, steps=steps))


def resolve(recipe: str | None, settings: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Config:
    """The recipe, then what is inherited from a model to fine-tune, then the user's file and settings."""
    given = flatten(settings)
    base, from_file = base_and_settings(str(given.pop("recipe", None) or recipe or DEFAULT_RECIPE))
    given = {key: _absolute(key, value) for key, value in (from_file | given).items()}
    merged = _merge([shipped("recipe", base), given]) | dict(inherited or {}) | given
    config = build(base, merged, tuple(sorted(given)))
    if config.model.name == "unet_auto":
        return build(base, unet_for(config.data.size) | merged, config.given)
    return config


def build(recipe: str, flat: Mapping[str, Any], given: tuple[str, ...]) -> Config:
    """Type and check all the settings."""
    grouped: dict[str, Settings] = {name: {} for name in ("", *CHOICES, *PLAIN_SECTIONS)}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        if section not in grouped or (not section and name not in options_of(General)):
            raise UserError(f"There is no key {key}. {_suggest_key(key, flat)}")
        grouped[section][name] = value
    general = General(**convert_all(options_of(General), grouped[""]))
    kinds = {"ema": Ema, "train": Train, **vars(SECTIONS[general.task])}
    parts: dict[str, Any] = {name: _choose(name, general.task, grouped[name], given) for name in CHOICES}
    for name in PLAIN_SECTIONS:
        parts[name] = _construct(name, kinds[name], convert_all(options_of(kinds[name]), grouped[name], f"{name}."))
    return Config(recipe=recipe, general=general, given=given, **parts)


def built_in(section: str, task: str) -> dict[str, type]:
    if section == "model":
        return dict.fromkeys(names_in(f"model/{task}"), SECTIONS[task].model)
    return BUILT_IN[section]


def _merge(layers: list[Mapping[str, Any]]) -> Settings:
    """A choice's preset lies just beneath the first layer that makes that choice."""
    final = {key: value for layer in layers for key, value in layer.items()}
    models = f"model/{final.get('task', 'images')}"
    groups = {"model.name": models, "objective.name": "objective", "parametrization": "parametrization"}
    flat: Settings = {}
    for layer in layers:
        for key, group in list(groups.items()):
            if key in layer and layer[key] == final[key] and layer[key] in names_in(group):
                flat |= shipped(groups.pop(key), layer[key])
        if layer.get("train.minutes"):
            flat.pop("train.steps", None)
        flat |= layer
    return flat


def _choose(section: str, task: str, values: Settings, given: tuple[str, ...]) -> Choice[Any]:
    known = built_in(section, task)
    name = str(values.pop("name", next(iter(known))))
    kind = find_class(section, name, known)
    options = options_of(kind, skip=["shape"] if section == "model" else [])
    for key in values.keys() - options.keys():
        if f"{section}.{key}" in given:
            hint = suggest(key, options) if options else "It has no options."
            raise UserError(f"There is no key {section}.{key} for {section}={name}. {hint}")
        del values[key]  # the recipe's, for a choice that the user replaced
    choice: Choice[Any] = Choice(name, kind, convert_all(options, values, f"{section}."))
    if not (choice.own and section == "model"):
        _construct(f"{section}={name}", kind, choice.options)
    return choice


def _construct(label: str, kind: type, options: Settings) -> Any:
    try:
        return kind(**options)
    except ValueError as error:
        raise UserError(f"{label}: {error}.") from error


def _suggest_key(key: str, flat: Mapping[str, Any]) -> str:
    if key in PLAIN_SECTIONS:
        return f"It is a section: set {key}.<name>, which `imgflow train --help` lists."
    kinds = {
        "ema": Ema,
        "train": Train,
        "optimizer": AdamW,
        **vars(SECTIONS.get(flat.get("task", ""), SECTIONS["images"])),
    }
    keys = [f"{section}.{name}" for section, kind in kinds.items() for name in options_of(kind)]
    if homes := [known for known in keys if known.endswith(f".{key}")]:
        return f"Did you mean {' or '.join(homes)}?"
    hint = suggest(shown(key), ["recipe", *options_of(General), *CHOICES, *keys])
    return hint if hint.startswith("Did") else "`imgflow train --help` lists them."


def _absolute(key: str, value: Any) -> Any:
    """A run finds its data from any directory. A bare name is left alone unless it names a file here."""
    if key not in PATH_KEYS or not isinstance(value, str | os.PathLike) or not value or value in KNOWN_SOURCES:
        return value
    path = Path(value).expanduser()
    return str(path.resolve()) if path.exists() else str(value)
