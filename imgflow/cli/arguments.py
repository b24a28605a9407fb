"""What several commands read from their arguments."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from imgflow.api.models import load, run_settings
from imgflow.api.outputs import Guard, paths_among
from imgflow.config.recipes import Settings, parse_arguments
from imgflow.config.schema import Sampling
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError
from imgflow.models.trained import Trained
from imgflow.runtime.files import to_json, write_json
from imgflow.runtime.ranks import launched
from imgflow.training.spec import NO_PATH, Context, ModelContext, Writes


def split(arguments: list[str]) -> tuple[list[str], Settings]:
    """The paths, and the settings. A path that exists may have `=` in it."""
    is_setting = [bool(re.match(r"\+*[\w.]+=", word)) and not Path(word).exists() for word in arguments]
    paths = [word for word, setting in zip(arguments, is_setting, strict=True) if not setting]
    if flags := [word for word in paths if word.startswith("--")]:
        raise UserError(f"{flags[0]} is not an option. Settings are written as key=value.")
    return paths, parse_arguments(word for word, setting in zip(arguments, is_setting, strict=True) if setting)


def one(paths: list[str], what: str) -> str:
    if len(paths) != 1:
        raise UserError(f"Give one {what}, and then settings as key=value. Found: {' '.join(paths) or 'none'}.")
    return paths[0]


def take_out(settings: Settings, example: str) -> Path:
    if not settings.get("out"):
        raise UserError(f"out= is missing. Say where to write, as in {example}.")
    return Path(settings.pop("out")).expanduser()


def plain_context(settings: Settings) -> Context:
    """Takes `trust_code` out of the settings."""
    ranks = launched()
    trusted = options_of(load)["trust_code"].convert("trust_code", settings.pop("trust_code", False))
    return Context(ranks, lambda name: load(name, ranks.device, trusted))


def open_model(name: str, settings: Settings) -> ModelContext[Trained]:
    """Also takes the keys that change how the model samples out of the settings."""
    context = plain_context(settings)
    model = context.load(name)
    sampling = model.sampling(**{key: settings.pop(key) for key in options_of(model.schema.sample) if key in settings})
    return ModelContext(context.ranks, context.load, model, sampling, run_settings(name))


def call(function: Callable[..., Any], settings: Settings, context: Context, **fixed: Any) -> None:
    """Calls a task's command. Its arguments are the keys that it takes, and so are the fields of one called `how`.

    A key may keep the prefix that it has in training, so that what a message suggests works in both.
    """
    options = options_of(function, skip=["context", *fixed])
    group = options.pop("how").type if "how" in options else None
    grouped = options_of(group) if group else {}
    known = options | grouped
    settings = {
        bare if (bare := re.sub(r"^(eval|data)\.", "", key)) in known else key: v for key, v in settings.items()
    }
    # A command that prints its result may be given out= for a copy of it.
    copy = {} if "out" in known or "out" not in settings else {"out": take_out(settings, "out=scores.json")}
    values = convert_all(known, settings, also=["out", *options_of(Sampling)])
    writes = {key: note for key in known for note in known[key].notes if isinstance(note, Writes) and values[key]}
    reads = [
        key for key, option in known.items() if key not in writes and not option.choices and NO_PATH not in option.notes
    ]
    guard = Guard(_inputs(context, [*fixed.values(), *(values[key] for key in reads)]))
    named = copy | {key: values[key] for key in writes}
    paths = context.ranks.on_main(lambda: _guarded(guard, named, writes))
    values |= {key: paths[key] for key in writes}
    if group:
        values["how"] = group(**{name: values.pop(name) for name in grouped})
    result = function(context, **fixed, **values)
    if result is not None and context.ranks.main:
        print(to_json(result, indent=2))
        if copy:
            write_json(paths["out"], result)


def _inputs(context: Context, given: list[Any]) -> list[Any]:
    """With what every named run read. A model that has left its run knows its data by the name alone."""
    runs = [run_settings(value) for value in given if isinstance(value, str)]
    if isinstance(context, ModelContext):
        source = context.model.card.training.get("data.source")
        runs.append(context.run)
        given = given if context.run or source in context.model.schema.sources else [*given, source]
    return [*given, *(path for run in runs for path in paths_among(run))]


def _guarded(guard: Guard, named: Settings, writes: Mapping[str, Writes]) -> dict[str, Path]:
    paths = {}
    for key, name in named.items():
        how, suffix = writes.get(key, Writes()), Path(name).suffix.lower()
        looks_like_file = suffix in how.suffixes or (how.suffixes and suffix[1:].isalpha() and not Path(name).is_dir())
        is_folder = how.folder and not looks_like_file
        paths[key] = guard.folder(key, name) if is_folder else guard.file(key, name, *how.suffixes)
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError(f"{' and '.join(paths)} name the same file. Give each its own.")
    return paths
