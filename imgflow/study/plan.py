"""Which runs a study consists of."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from imgflow.api.tasks import spec_of
from imgflow.api.training import configure
from imgflow.config.combinations import check
from imgflow.config.recipes import (
    ROOT,
    Settings,
    flatten,
    is_file_name,
    names_in,
    read_yaml,
    shown,
    swept,
    without_folder,
)
from imgflow.config.resolve import FREE_KEYS, Config
from imgflow.errors import UserError, suggest
from imgflow.runtime.files import fingerprint

PARTS = ("about", "recipe", "settings", "grid", "rows")


@dataclass(frozen=True)
class Member:
    """One run of a study."""

    row: str
    settings: Settings  # with its recipe and its run_dir
    pairing: str  # equal for runs whose noise is paired alike; empty if it is not shared


@dataclass(frozen=True)
class Plan:
    name: str
    about: str
    folder: Path
    members: list[Member]


def plan_study(name: str, settings: Mapping[str, Any], folder: Path | None = None) -> Plan:
    """A shipped study or the user's file, with the user's settings on top. A list among them is one more axis."""
    if not is_file_name(name) and name not in names_in("study"):
        raise UserError(f"There is no study called {name}. {suggest(name, names_in('study'))}")
    path = Path(name).expanduser() if is_file_name(name) else ROOT / "study" / f"{name}.yaml"
    return _plan(path.stem, read_yaml(path), settings, folder)


def plan_sweep(settings: Mapping[str, Any]) -> Plan:
    """What `--multirun` means. Its `run_dir` holds all the runs."""
    rest = {key: value for key, value in settings.items() if key != "run_dir"}
    own = {key: value for key, value in rest.items() if key not in FREE_KEYS}
    folder = Path(settings["run_dir"]).expanduser() if "run_dir" in settings else None
    return _plan(f"sweep-{fingerprint(own)[:8]}", {}, rest, folder)


def _plan(name: str, study: dict[str, Any], settings: Mapping[str, Any], folder: Path | None) -> Plan:
    for part in study.keys() - set(PARTS):
        raise UserError(f"A study has no part called {part}. {suggest(str(part), PARTS)}")
    if "run_dir" in settings:
        raise UserError("A study names its runs itself. Say where they go with out=.")
    folder = folder or Path("runs", name)
    grid = {key: values if isinstance(values, list) else [values] for key, values in _part(study, "grid").items()}
    axes = grid | {key: swept(value) for key, value in settings.items()}
    base = _part(study, "settings") | ({"recipe": study["recipe"]} if "recipe" in study else {})
    rows = study.get("rows") or {"": {}}
    if not isinstance(rows, dict):
        raise UserError("A study's rows are lines of `label: {key: value, ...}`.")
    varied = [key for key, values in axes.items() if len(values) > 1]
    members: dict[str, Member] = {}
    for *values, row in product(*axes.values(), rows):
        point = dict(zip(axes, values, strict=True))
        own = _part(rows, row) | {key: point[key] for key in varied}
        words = [f"{shown(key)}={without_folder(point[key])}" for key in varied if key not in ("seed", "data.source")]
        member = _member(" ".join(filter(None, [str(row), *words])), base | own | point, own, folder)
        members.setdefault(member.settings["run_dir"], member)
    return Plan(name, str(study.get("about", "")), folder, list(members.values()))


def _member(label: str, given: Settings, own: Settings, folder: Path) -> Member:
    """`own` are the settings that set it apart from the other runs."""
    try:
        config, _ = configure(None, given)
        check(config)
    except UserError as error:
        raise UserError(f"In {label}: {error}" if label else str(error)) from error
    # Lengths that are compared with each other can't share a folder, as a run that is made longer does.
    lengths = {key: value for key, value in own.items() if key in FREE_KEYS}
    run = folder / f"{config.recipe}-{fingerprint(config.identity, lengths)[:8]}"
    return Member(label, given | {"run_dir": str(run)}, _pairing(config))


def _part(study: dict[str, Any], name: Any) -> Settings:
    part = study.get(name) or {}
    if not isinstance(part, dict):
        raise UserError(f"In a study, {name} must hold lines of `key: value`.")
    return flatten(part)


def _pairing(config: Config) -> str:
    """Pairings depend on the data, the seed and the coupling, and not on what learns from them."""
    if not spec_of(config.general.task).shares_pairings:
        return ""
    keys = ("seed", "train.batch_size", "data.", "condition.", "coupling.")
    return fingerprint({key: value for key, value in config.settings.items() if key.startswith(keys)})
