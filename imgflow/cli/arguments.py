"""What several commands read from their arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgflow.api.models import load, run_settings
from imgflow.config.recipes import Settings, parse_arguments
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError
from imgflow.models.trained import Trained
from imgflow.runtime.ranks import launched
from imgflow.training.spec import Context, ModelContext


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


def call(function: Callable[..., Any], settings: Settings, context: Context, **fixed: Any) -> Any:
    """Calls a task's command. Its arguments are the keys that it takes, and so are the fields of one called `how`."""
    options = options_of(function, skip=["context", *fixed])
    group = options.pop("how").type if "how" in options else None
    grouped = options_of(group) if group else {}
    others = ["out", *vars(context.sampling)] if isinstance(context, ModelContext) else ["out"]
    values = convert_all(options | grouped, settings, also=others)
    if group:
        values["how"] = group(**{name: values.pop(name) for name in grouped})
    return function(context, **fixed, **values)
