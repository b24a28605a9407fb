"""A run's folder: what it holds, how it resumes, and what it refuses."""

from imgflow.config.recipes import shipped
import errno
import gc
import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from kit import assert_same, state, timeless_log, tiny, train, weights, words, write_pictures

import imgflow
from imgflow import Diverged, UserError, flow
from imgflow.api.tasks import resolve
from imgflow.images.task import ImageTask
from imgflow.models import trained
from imgflow.runs import checkpoints, journal
from imgflow.runs.journal import read_log
from imgflow.runs.run import Run
from imgflow.training import evaluation, loop

BUSY = {"train__steps": 8, "train__log_every": 3, "eval__every": 4, "train__checkpoint_every": 2, "model__dropout": 0.1}


class Killed(BaseException):
    pass


def assert_same_run(a, b):
    assert_same(state(a), state(b))
    for model in ("best", "last"):
        assert_same(weights(Path(a, model)), weights(Path(b, model)))
    assert timeless_log(a) == timeless_log(b)
    assert Run(Path(a)).result == Run(Path(b)).result


def fail_at(monkeypatch, owner, name, call, error=Killed):
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def failing(*args, **kwargs):
        if next(calls) == call:
            raise error
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, failing)


def test_a_run_folder_holds_its_logs_samples_and_models():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(**BUSY, train__diagnose_every=8)
    assert {"config.yaml", "samples", "checkpoints", "best", "last"} <= {path.name for path in run.path.iterdir()}
    log = read_log(run.path)
    assert [line["step"] for line in log] == [3, 4, 6, 8]
    assert [path.name for path in checkpoints.Checkpoints(run.path).all()] == ["step-000000006", "step-000000008"]
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    train_tags = ["loss", "grad_norm", "grad_norm_std", "grad_norm_cv", "clipped", "lr", "samples_per_s"]
    diagnostics = ["grad_norm_t0.1", "grad_norm_cv_t0.9", "variance_t0.6", "J1", "JL", "J_star", "straightness"]
    for tag in [
        *(f"train/{t}" for t in train_tags),
        *(f"diagnostics/{t}" for t in diagnostics),
        "val/loss",
        "eval/fd_pixels",
        "loss_by_t/0.5-0.6",
    ]:
        assert board.Scalars(tag)[-1].value == pytest.approx(log[-1][tag], rel=1e-5)
    assert [event.step for event in board.Images("samples")] == [4, 8]


@pytest.mark.parametrize("coupling", ["ot", "independent"])
def test_watching_a_run_does_not_change_it(coupling):
    shared = {"model__dropout": 0.2, "coupling": coupling}
    watched = train(run_dir="a", train__diagnose_every=2, train__validate_every=1, eval__every=1, **shared)
    assert_same(state(watched), state(train(run_dir="b", train__diagnose_every=0, eval__every=0, **shared)))


def test_best_is_chosen_by_the_score_and_never_by_nan(monkeypatch):
    scores = iter([math.nan, 5.0, 2.0, math.nan, 3.0])
    original = ImageTask.score
    monkeypatch.setattr(
        ImageTask,
        "score",
        lambda *given: (found := original(*given))._replace(
            scores=lambda: found.scores() | {"fd_pixels": next(scores, 0.0)}
        ),
    )
    run = train(run_dir="a", train__steps=5, eval__every=1, optimizer__decay=0)
    assert (run.best.step, run.best.scores["fd_pixels"]) == (3, 2.0)
    shorter = train(run_dir="b", train__steps=3, eval__every=0, optimizer__decay=0)
    assert_same(weights(run.path / "best"), weights(shorter.path / "last"))
    assert torch.equal(imgflow.load(run).sample(2), imgflow.load(shorter).sample(2))


def test_the_final_score_has_other_seeds_and_is_what_eval_gives(cli):
    run = train()
    final = run.result["scores"][0]
    assert final["fd_pixels"] != run.best.scores["fd_pixels"]
    assert json.loads(cli("eval", run).out) == final


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (loop.Learner, "step", 2),
        (loop.Learner, "step", 6),
        (checkpoints, "write_json", 2),
        (trained.Trained, "save", 2),
        (ImageTask, "score", 1),
        (journal.Journal, "write", 2),
        (journal.Journal, "write", 4),
        (evaluation.Evaluation, "_keep_if_best", 1),
        (evaluation.Evaluation, "final_scores", 1),
    ],
)
def test_a_run_that_dies_anywhere_resumes_to_the_same_end(monkeypatch, owner, name, call):
    whole = train(run_dir="whole", **BUSY)
    fail_at(monkeypatch, owner, name, call)
    with pytest.raises(Killed):
        train(run_dir="broken", **BUSY)
    assert_same_run(train(run_dir="broken", **BUSY), whole)


def test_max_minutes_stops_with_success_and_leaves_no_trace(cli):
    whole = train(run_dir="whole", **BUSY)
    command = ["train", *words(tiny(run_dir="paused", **BUSY))]
    for step in (1, 2, 3, 4, 5):
        assert "The same command resumes" in cli(*command, "train.max_minutes=1e-9").err
        assert read_log(Path("paused"))[-1]["step"] == step
    cli("train", "run_dir=paused")
    assert_same_run("paused", whole)
    assert "has finished" in cli(*command).err


def test_text_resumes_to_the_same_end(monkeypatch, text_settings):
    settings = text_settings | {"train.steps": 6, "train.checkpoint_every": 3, "model.dropout": 0.1}
    whole = imgflow.train("qqp", settings | {"run_dir": "whole"})
    fail_at(monkeypatch, loop.Learner, "step", 5)
    with pytest.raises(Killed):
        imgflow.train("qqp", settings)
    assert_same_run(imgflow.train("qqp", settings), whole)


def test_a_run_can_be_made_longer_but_not_shorter():
    short = train(optimizer__decay=0, eval__every=0)
    longer = train(optimizer__decay=0, eval__every=0, train__steps=7)
    assert longer == short and longer.status == "finished"
    assert_same(state(longer), state(train(run_dir="b", optimizer__decay=0, eval__every=0, train__steps=7)))
    with pytest.raises(UserError, match="already at step 7"):
        train(optimizer__decay=0, eval__every=0)


def test_a_length_in_minutes_becomes_a_stored_step_count():
    settings = {key: value for key, value in tiny("points", train__minutes=0.01).items() if key != "train.steps"}
    run = imgflow.train("points", settings)
    steps = run.settings["train.steps"]
    assert read_log(run.path)[-1]["step"] == steps
    assert imgflow.train("points", settings).settings["train.steps"] == steps


def test_a_retuned_default_does_not_change_a_started_run(monkeypatch):
    whole = train(run_dir="whole", eval__every=0)
    train(eval__every=0, train__max_minutes=1e-9)
    monkeypatch.setattr("imgflow.config.resolve.shipped", lambda *name: {**shipped(*name), "optimizer.lr": 0.5})
    assert_same(state(train(eval__every=0)), state(whole))


def test_changed_settings_are_refused_by_name():
    train(run_dir="a", seed=1)
    with pytest.raises(UserError, match=r"optimizer.lr \(.* -> 0.5\), seed \(1 -> 0\)"):
        train(run_dir="a", optimizer__lr=0.5)


def test_the_data_may_move_but_not_change():
    train(run_dir="a", data__source=write_pictures("here", 12))
    Path("here").rename("there")
    assert train(run_dir="a", data__source="there", train__steps=5).status == "finished"
    write_pictures("there", 1, first=99)
    with pytest.raises(UserError, match=r"content of data\.source has changed"):
        train(run_dir="a", data__source="there", train__steps=6)


def test_a_runs_config_is_a_recipe_for_the_same_run():
    run = train(objective="unrolled", optimizer__lr=1e-5)
    assert_same(state(imgflow.train(run.path / "config.yaml")), state(run))


def test_a_folder_that_is_not_a_run_is_left_alone():
    write_pictures("mine", 1)
    with pytest.raises(UserError, match="not a run"):
        train(run_dir="mine")
    assert [path.name for path in Path("mine").iterdir()] == ["000.png"]


def test_a_second_job_on_a_live_run_is_refused():
    with Run(Path("a")).locked(resolve("digits", tiny())), pytest.raises(UserError, match="Another job"):
        train(run_dir="a")


@pytest.mark.parametrize("file", ["state.safetensors", "state.json"])
def test_a_damaged_newest_checkpoint_costs_only_its_steps(monkeypatch, file):
    whole = train(run_dir="whole", **BUSY)
    fail_at(monkeypatch, loop.Learner, "step", 7)
    with pytest.raises(Killed):
        train(run_dir="broken", **BUSY)
    path = Path("broken/checkpoints/step-000000006", file)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with Path("broken/metrics.jsonl").open("a") as log:
        log.write('{"step": 7, "elap')
    assert_same_run(train(run_dir="broken", **BUSY), whole)


def test_a_full_disk_keeps_the_older_checkpoints(monkeypatch, cli):
    fail_at(monkeypatch, checkpoints, "write_json", 3, OSError(errno.ENOSPC, "No space left on device"))
    assert "No space left" in cli("train", *words(tiny(run_dir="a", **BUSY)), status=2).err
    assert sorted(path.name for path in Path("a/checkpoints").iterdir()) == ["step-000000002", "step-000000004"]


def test_a_run_without_checkpoints_is_not_started_over():
    run = train()
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(UserError, match="no whole checkpoint left"):
        train(train__steps=9)
    assert len(read_log(run.path)) == 1


def test_a_failed_evaluation_loses_no_training(monkeypatch):
    fail_at(monkeypatch, ImageTask, "score", 1, RuntimeError())
    with pytest.raises(RuntimeError):
        train(run_dir="a")
    monkeypatch.setattr(loop.Learner, "step", None)
    assert train(run_dir="a", eval__every=0).status == "finished"


def test_out_of_memory_names_the_setting(monkeypatch):
    fail_at(monkeypatch, loop.Learner, "step", 1, torch.OutOfMemoryError())
    with pytest.raises(UserError, match=r"train\.micro_batch=4"):
        train()


POISONED = """
from imgflow.flow import Flow, Objective
import itertools

class Poisoned(Objective):
    def __init__(self, first: int, last: int):
        self.bad, self.calls = range(first, last + 1), itertools.count(1)

    def loss(self, model, batch, teacher):
        return Flow().loss(model, batch, teacher) * (float("nan") if next(self.calls) in self.bad else 1)
"""


def test_one_nan_is_skipped_and_a_run_of_them_stops(cli):
    Path("poison.py").write_text(POISONED)
    shared = {
        "objective": "poison.py:Poisoned",
        "train__steps": 60,
        "train__log_every": 10,
        "train__checkpoint_every": 10,
    }
    run = train("points", objective__first=12, objective__last=12, **shared)
    assert [line["train/skipped"] for line in read_log(run.path)[:3]] == [0, 1, 1]
    assert all(math.isfinite(line["train/loss"]) for line in read_log(run.path))
    lost = tiny("points", objective__first=11, objective__last=99, run_dir="lost", **shared)
    assert "diverged" in cli("train", "recipe=points", *words(lost), status=3).err
    assert Run(Path("lost")).status == "diverged" and imgflow.load("lost").sample(4).isfinite().all()
    with pytest.raises(Diverged):
        imgflow.train("points", lost)


def test_a_run_that_a_passing_fault_stopped_goes_on_from_its_checkpoint(monkeypatch):
    shared = {"train__steps": 60, "train__checkpoint_every": 30, "train__log_every": 10}
    whole, loss, calls = train("points", run_dir="whole", **shared), flow.Flow.loss, iter(range(10**6))
    with monkeypatch.context() as patch, pytest.raises(Diverged):
        patch.setattr(flow.Flow, "loss", lambda *arguments: loss(*arguments) * (1 if next(calls) < 30 else math.nan))
        train("points", run_dir="broken", **shared)
    assert_same_run(train("points", run_dir="broken", **shared), whole)


def test_a_run_that_goes_on_has_no_result_yet_and_keeps_the_earlier_one():
    earlier = train(run_dir="run").result
    assert train(run_dir="run", train__steps=8, train__max_minutes=1e-9).result is None
    assert json.loads(Path("run/result-4.json").read_text()) == earlier


def test_a_long_run_holds_no_more_objects_than_a_short_one(monkeypatch):
    counts, write = [], journal.Journal.write

    def counting(*given):
        write(*given)
        gc.collect()
        counts.append(len(gc.get_objects()))

    monkeypatch.setattr(journal.Journal, "write", counting)
    train("points", train__steps=1000, train__log_every=250, eval__every=250, train__diagnose_every=250)
    assert abs(counts[3] - counts[1]) < 250


def test_a_newer_format_is_refused():
    run = train()
    for path in (run.path / "imgflow-run.json", run.path / "best/imgflow.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    for attempt in (train, lambda: imgflow.load(run)):
        with pytest.raises(UserError, match="Upgrade imgflow"):
            attempt()
