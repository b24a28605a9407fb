"""From a recipe and settings to a trained run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from imgflow.api.models import load
from imgflow.api.outputs import Guard
from imgflow.api.tasks import DEFAULT_RECIPE, resolve, spec_of
from imgflow.config.combinations import check
from imgflow.config.recipes import Settings, flatten, nest, shown
from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.models.card import model_in
from imgflow.models.trained import Trained
from imgflow.runs.run import MAY_CHANGE, Run
from imgflow.runtime.ranks import launched
from imgflow.training.batches import Pairings
from imgflow.training.job import run_job


def train(recipe: str | None, settings: Mapping[str, Any], pairings: Pairings | None = None) -> Run:
    config, origin = configure(recipe, settings)
    ranks = launched()
    return run_job(config, lambda config: spec_of(config.general.task).task(config, ranks, origin), ranks, pairings)


def configure(recipe: str | None, settings: Mapping[str, Any]) -> tuple[Config, Trained | None]:
    """The config, and the model that it fine-tunes."""
    given = flatten(settings)
    if recipe is None and "recipe" not in given and given.get("run_dir"):
        given = _as_started(Run(Path(given["run_dir"]).expanduser()), given) | given
    config = resolve(recipe, given)
    Guard().folder("run_dir", config.run_dir, vacant=False)
    if not config.general.init_from:
        return _fitted_to_data(config, recipe, given), None
    # A run that has started has its own copy of the network, and no longer needs the one that it came from.
    name = str(config.run_dir) if model_in(config.run_dir) else config.general.init_from
    origin = load(name, torch.device("cpu"), trust_code=config.model.own or config.condition.own)
    if origin.card.task != config.general.task:
        raise UserError(f"init_from is a model of {origin.card.task}, and this recipe trains {config.general.task}.")
    fixed = origin.architecture()
    if Path(config.model.name).name == Path(fixed["model.name"]).name:
        fixed["model.name"] = config.model.name  # a model knows the user's file by its name alone
    given |= {key: fixed[key] for key in config.given if key in fixed and config.settings[key] is None}
    config = resolve(recipe, given, fixed | origin.fine_tuning_defaults(config.objective.build().needs_step))
    now = flatten(nest(config.settings))  # with lists in place of tuples, as in a card
    if clashes := [f"{shown(key)}={value}" for key, value in fixed.items() if now.get(key) != value]:
        raise UserError(f"init_from brings its own {', '.join(clashes[:3])}. Leave those settings out.")
    return config, origin


def _fitted_to_data(config: Config, recipe: str | None, given: Settings) -> Config:
    """A run that has started keeps what it started with."""
    if Run(config.run_dir).started:
        return config
    check(config)
    defaults = spec_of(config.general.task).data_defaults(config)
    return resolve(recipe, given, defaults) if defaults else config


def _as_started(run: Run, given: Settings) -> Settings:
    """What makes `run_dir=...` resume a run. Only for the default recipe can a command without one be complete."""
    if not run.exists or (run.settings["recipe"] == DEFAULT_RECIPE and not given.keys() <= MAY_CHANGE):
        return {}
    stored = run.settings
    return {
        key: stored[key] for key in ("recipe", *run.record["given"]) if key in stored and key != "train.max_minutes"
    }
