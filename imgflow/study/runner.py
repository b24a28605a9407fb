"""Runs a study. A worker takes runs that share their pairings one after another, so it solves them once."""

import math
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import joblib
import torch

from imgflow.api.outputs import Guard
from imgflow.api.training import train
from imgflow.errors import Diverged, Interrupted, UserError
from imgflow.models.card import FORMAT
from imgflow.runs.run import STUDY, Run, read_study
from imgflow.runtime.console import Progress, quiet, say
from imgflow.runtime.files import write_json
from imgflow.runtime.ranks import launched
from imgflow.study.plan import Member, Plan
from imgflow.training.batches import Pairings

_pairings: dict[str, Pairings] = {}  # this process's, for the runs that it is working through


@dataclass(frozen=True)
class Outcome:
    member: Member
    status: str  # a run's, or "failed"
    reason: str = ""


def run_study(plan: Plan, shard: tuple[int, int] = (0, 1), workers: int | None = None) -> list[Outcome]:
    """Runs this shard's part of the plan. Those that fail or diverge don't stop the others."""
    ranks = launched()
    ranks.on_main(lambda: _write_manifest(plan))
    members = sorted(plan.members, key=lambda member: member.pairing)
    mine = members[len(members) * shard[0] // shard[1] : len(members) * (shard[0] + 1) // shard[1]]
    if ranks.count > 1 or ranks.device.type == "cuda":
        workers = 1
    workers = min(workers or joblib.cpu_count(), max(1, len(mine)))
    say(f"{plan.name}: {len(mine)} runs in {plan.folder}, {workers} at a time.")
    outcomes = []
    with Progress(plan.name, len(mine), "run") as progress:
        for outcome in _in_parallel(mine, workers) if workers > 1 else map(_train, mine):
            if outcome.reason:
                say(f"{outcome.member.row or plan.name}: {outcome.reason}")
            outcomes.append(outcome)
            progress.advance()
    _pairings.clear()
    say(", ".join(f"{count} {status}" for status, count in Counter(outcome.status for outcome in outcomes).items()))
    return outcomes


def _write_manifest(plan: Plan) -> None:
    """Earlier runs in the folder stay in the study, and keep a name that says more than the new one."""
    path, rows = Guard().folder("out", plan.folder, vacant=False) / STUDY, dict[str, str]()
    if Run(plan.folder).exists:
        raise UserError(f"{plan.folder} is a run. A study needs a folder of its own.")
    if path.exists():
        rows = {folder: row for folder, row in read_study(plan.folder)[1].items() if Run(plan.folder / folder).exists}
    for member in plan.members:
        name = Path(member.settings["run_dir"]).name
        rows[name] = rows[name] if set(member.row.split()) < set(rows.get(name, "").split()) else member.row
    runs = [{"folder": folder, "row": row} for folder, row in rows.items()]
    write_json(path, {"format": FORMAT, "name": plan.name, "about": plan.about, "runs": runs})


def _in_parallel(members: list[Member], workers: int) -> Iterator[Outcome]:
    groups = [list(group) for _, group in groupby(members, lambda member: member.pairing)]
    # The last round would leave workers idle, so its groups are split, at the price of pairing them again.
    whole, rest = groups[: len(groups) - len(groups) % workers], groups[len(groups) - len(groups) % workers :]
    ways = math.ceil(workers / len(rest)) if rest else 1
    tasks = whole + [group[way::ways] for group in rest for way in range(min(ways, len(group)))]
    threads = max(1, joblib.cpu_count() // workers)
    pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    for outcomes in pool(joblib.delayed(_work)(task, threads, os.getpid(), Path.cwd()) for task in tasks):
        yield from outcomes


def _work(members: list[Member], threads: int, parent: int, directory: Path) -> list[Outcome]:
    os.chdir(directory)
    torch.set_num_threads(threads)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    with quiet():
        return [_train(member) for member in members]


def _follow(parent: int) -> None:
    """A worker whose study was killed saves its run and ends, and so frees the run's lock."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(10)
    os._exit(1)


def _train(member: Member) -> Outcome:
    run = Run(Path(member.settings["run_dir"]))
    if launched().on_main(lambda: run.exists and run.status == "diverged"):
        return Outcome(member, "diverged")
    if member.pairing not in _pairings:
        _pairings.clear()
    shared = _pairings.setdefault(member.pairing, {}) if member.pairing else None
    try:
        return Outcome(member, train(None, member.settings, shared).status)
    except Diverged as error:
        return Outcome(member, "diverged", str(error))
    except UserError as error:
        return Outcome(member, "failed", str(error))
    except Interrupted:
        raise Interrupted("Stopped and saved. The same command goes on with the study.") from None
