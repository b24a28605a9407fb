"""Reads runs and studies, and sorts the runs into rows that differ only in their seeds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from imgflow.config.recipes import shown, without_folder
from imgflow.config.resolve import FREE_KEYS
from imgflow.errors import UserError
from imgflow.runs.journal import read_log
from imgflow.runs.run import STUDY, Run, read_study
from imgflow.runtime.files import fingerprint


@dataclass
class Entry:
    run: Run
    label: str = ""

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.run.settings

    @cached_property
    def code(self) -> dict[str, str]:
        return {f"{name} code": fingerprint(digest)[:8] for name, digest in self.run.record["code"].items()}

    @cached_property
    def shaping(self) -> dict[str, Any]:
        """All that shapes the result, but the seed. The data counts by its content."""
        length = "train.minutes" if self.settings["train.minutes"] else "train.steps"
        ignored = FREE_KEYS - {length} | {"seed", "data.source"}
        return {key: value for key, value in self.settings.items() if key not in ignored} | self.code

    @cached_property
    def log(self) -> list[dict[str, Any]]:
        return read_log(self.run.path)

    @cached_property
    def status(self) -> str:
        """A run whose samples are not finite has diverged too, whatever its loss did."""
        lost = any(next(iter(scores.values())) is None for scores in self.scores)
        return "diverged" if lost else self.run.status

    @cached_property
    def scores(self) -> list[dict[str, Any]]:
        """The final ones. An unfinished run has none: its best so far would not be comparable."""
        result = self.run.result
        if not result or self.run.status != "finished":
            return []
        best = self.run.best
        return list(
            result["scores"] or ([best.scores | {"protocol": f"{best.scores['protocol']}, selection"}] if best else [])
        )

    @property
    def data(self) -> str:
        return Path(str(self.settings["data.source"])).name

    @property
    def samples(self) -> Path | None:
        """Those of `best/`, or else the newest."""
        best, files = self.run.best, sorted((self.run.path / "samples").glob("step-*"))
        files = [
            file for file in files if re.fullmatch(r"step-\d{9}(-ema\d+)?\.(png|txt)", file.name) and file.is_file()
        ]
        chosen = [file for file in files if best and file.stem == self.run.samples(best.step, best.ema_multiple).name]
        return next(reversed(chosen or files), None)


@dataclass(frozen=True)
class Row:
    label: str
    entries: list[Entry]


@dataclass(frozen=True)
class Collection:
    title: str
    about: str
    rows: list[Row]  # the first for each data set is its baseline
    missing: int  # runs of a study that have not started


def collect(paths: Sequence[Path]) -> Collection:
    entries: dict[Path, Entry] = {}
    about, missing = [], 0
    for path in paths:
        if Run(path).exists:
            found = [Entry(Run(path))]
        elif (path / STUDY).is_file():
            summary, rows = read_study(path)
            planned = [Entry(Run(path / folder), row) for folder, row in rows.items()]
            found = [entry for entry in planned if entry.run.exists]
            missing += len(planned) - len(found)
            about.append(summary)
        else:
            found = [Entry(Run(child)) for child in sorted(path.glob("*")) if Run(child).exists]
        if not found:
            raise UserError(f"{path} is not a run, and holds none that has started.")
        entries |= {entry.run.path.resolve(): entry for entry in found}
    title = ", ".join(path.resolve().name for path in paths[:3]) + (" and more" if len(paths) > 3 else "")
    return Collection(title, " ".join(about), _rows(list(entries.values())), missing)


def _rows(entries: list[Entry]) -> list[Row]:
    """Of several runs with one seed, such as a run and its backup, the one that got furthest counts."""
    groups: dict[str, dict[int, Entry]] = {}
    for entry in entries:
        seeds = groups.setdefault(fingerprint(entry.shaping, entry.run.record["data"]), {})
        twins = [seeds.get(entry.settings["seed"], entry), entry]
        seeds[entry.settings["seed"]] = max(twins, key=lambda twin: (bool(twin.scores), len(twin.log)))
    rows = [Row(max((e.label for e in seeds.values()), key=len), list(seeds.values())) for seeds in groups.values()]
    rows = [Row(_label(row, rows), row.entries) for row in rows]
    return [
        Row(f"{r.label} ({r.entries[0].run.path.name})", r.entries) if len(_namesakes(r, rows)) > 1 else r for r in rows
    ]


def _namesakes(row: Row, rows: list[Row]) -> list[Entry]:
    return [
        other.entries[0] for other in rows if (other.label, other.entries[0].data) == (row.label, row.entries[0].data)
    ]


def _label(row: Row, rows: list[Row]) -> str:
    """Its name in a study, and the users' own settings in which the rows of that name and data set differ."""
    entry, peers = row.entries[0], _namesakes(row, rows)
    given = {key for peer in peers for key in (*peer.run.record["given"], *peer.code, "recipe")}
    differing = [
        f"{shown(key)}={without_folder(value)}"
        for key, value in entry.shaping.items()
        if key in given and any(peer.shaping.get(key) != value for peer in peers)
    ]
    return " ".join(filter(None, [row.label, *differing])) or str(entry.settings["recipe"])
