import csv
import math
from pathlib import Path

import pytest
from kit import assert_same, state, tiny, train, words

from imgflow import flow
from imgflow.api.tasks import resolve
from imgflow.config.recipes import ROOT, names_in, read_yaml
from imgflow.runs.run import Run
from imgflow.study.plan import plan_study
from imgflow.training import loop

STUDY = """
recipe: points
grid: {seed: [0, 1]}
rows:
  plain: {}
  exploding: {optimizer.lr: 1.0e+30}
  unrolled: {objective: unrolled, schedule: geometric}
"""
SETTINGS = words(tiny("points", train__steps=10))


@pytest.fixture(autouse=True)
def study_file(own_directory):
    Path("mine.yaml").write_text(STUDY)


def runs(folder):
    return sorted((Run(path) for path in Path(folder).iterdir() if path.is_dir()), key=str)


def table(folder):
    return {row["setting"]: row for row in csv.DictReader(Path(folder, "report.csv").read_text().splitlines())}


@pytest.mark.parametrize("name", names_in("study"))
def test_every_shipped_study_plans_valid_distinct_runs(name):
    members = plan_study(name, {"data.source": "pairs.csv"} if name == "text_small_steps" else {}).members
    runs = [resolve(None, {key: value for key, value in m.settings.items() if key != "run_dir"}) for m in members]
    study = read_yaml(ROOT / "study" / f"{name}.yaml")
    cells = len(study.get("rows", [1])) * math.prod(map(len, study.get("grid", {}).values()))
    assert len({str(run.settings) for run in runs}) == len({m.settings["run_dir"] for m in members}) == cells > 1


def test_a_study_shares_pairings_goes_past_a_divergence_and_skips_what_has_ended(cli, monkeypatch):
    solved, assign = [], flow.ExactOT.assign
    monkeypatch.setattr(flow.ExactOT, "assign", lambda *arguments: solved.append(1) or assign(*arguments))
    cli("study", "mine.yaml", "workers=1", "train.steps=200", *SETTINGS[:4], "eval.every=0")
    assert len(solved) < 1.5 * 2 * 200 + 6 * 8  # each seed once, and each run's validation batches
    assert (table("runs/mine")["exploding"]["diverged"], table("runs/mine")["plain"]["diverged"]) == ("2", "0")
    for run in runs("runs/mine"):
        if run.settings["objective.name"] == "unrolled":
            changes = {"objective": "unrolled", "schedule": "geometric", "seed": run.settings["seed"]}
            alone = train("points", train__steps=200, train__precision="auto", optimizer__warmup=10_000, **changes)
            assert_same(state(run), state(alone))
    monkeypatch.setattr(loop.Learner, "step", None)
    assert "4 finished" in cli("study", "mine.yaml", "workers=1", "train.steps=200", *SETTINGS[:4], "eval.every=0").err


def test_shards_and_workers_give_the_same_table(cli):
    for shard, count in enumerate((3, 6)):
        cli("study", "mine.yaml", "out=shards", "workers=1", f"shard={shard}/2", *SETTINGS)
        assert len(runs("shards")) == count
    cli("report", "shards", "out=shards/report.html")
    cli("study", "mine.yaml", "out=workers", "workers=2", *SETTINGS)
    assert table("shards") == table("workers") and table("workers")["plain"]["seeds"] == "2"


def test_multirun_sweeps_lists(cli):
    cli(
        "train",
        "--multirun",
        "recipe=points",
        "coupling=ot,independent",
        "seed=range(2)",
        "run_dir=s",
        "workers=1",
        *SETTINGS,
    )
    assert {name: row["seeds"] for name, row in table("s").items()} == {"coupling=ot": "2", "coupling=independent": "2"}


def test_a_bad_row_stops_the_study_before_any_run(cli):
    message = cli("study", "table5", "objective.window=1", status=2).err
    assert "consistency geometric W=2" in message and not Path("runs").exists()


def test_a_narrower_rerun_keeps_the_earlier_runs(cli):
    for axes in (["coupling=ot,independent", "seed=0,1"], ["coupling=ot", "seed=1,2"]):
        cli("train", "--multirun", "recipe=points", *axes, "run_dir=s", "workers=1", *SETTINGS)
    assert {name: row["seeds"] for name, row in table("s").items()} == {"coupling=ot": "3", "coupling=independent": "2"}
