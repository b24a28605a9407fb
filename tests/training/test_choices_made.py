"""What a run chooses for itself: the length of its average, and its micro batch."""

import pytest
import torch
from kit import assert_same, state, tiny, train, weights

from imgflow.api.tasks import resolve
from imgflow.images.task import ImageTask
from imgflow.runs.journal import read_log
from imgflow.runtime.ranks import alone
from imgflow.training import memory
from imgflow.training.learner import Learner


def test_best_is_the_average_that_scores_best():
    shared = {"train__steps": 150, "eval__n": 256, "optimizer__lr": 0.02, "ema__half_life": 10**6}
    run = train("points", run_dir="all", ema__ramp=4, ema__others=[0.02, 2], **shared)
    line = read_log(run.path)[-1]
    assert line["ema/w1_x0.02"] < min(line["eval/w1"], line["ema/w1_x2"])
    assert run.best.ema_multiple == 0.02 and run.best.scores["w1"] == pytest.approx(line["ema/w1_x0.02"])
    for ramp, kept in ((0.08, "best"), (4, "last")):
        alone_ = train("points", ema__ramp=ramp, **shared)
        assert_same(weights(run.path / kept), weights(alone_.path / "last"), 1e-6)


def test_the_other_averages_resume():
    shared = {"ema__others": [0.5], "ema__ramp": 2, "optimizer__decay": 0}
    train(run_dir="a", train__steps=2, **shared)
    resumed = state(train(run_dir="a", **shared))
    assert any(name.startswith("ema_x0.5.") for name in resumed)
    assert_same(resumed, state(train(run_dir="b", **shared)))


def test_an_automatic_micro_batch_is_the_largest_half_that_fits(monkeypatch):
    config, ranks = resolve("digits", tiny(train__batch_size=20, train__micro_batch="auto")), alone("cpu")
    task = ImageTask(config, ranks)
    loss = Learner(config, task.model, ranks).loss

    def six_fit(_, inputs):
        if len(inputs[0]) > 6:
            raise torch.OutOfMemoryError

    assert memory.largest_micro_batch(loss, task, config, ranks, 1) == 20
    loss.denoiser.register_forward_pre_hook(six_fit)
    assert memory.largest_micro_batch(loss, task, config, ranks, 1) == 5
    assert all(weight.grad is None for weight in loss.parameters())


def test_an_automatic_micro_batch_changes_no_weight(monkeypatch, capsys):
    monkeypatch.setattr(memory, "CPU_VALUES", 3 * 64)
    shared = {"optimizer": "adamw", "optimizer__lr": 1e-4, "eval__every": 0}
    run = train(run_dir="auto", train__micro_batch="auto", **shared)
    assert "3 samples at once" in capsys.readouterr().err and run.settings["train.micro_batch"] == "auto"
    assert_same(weights(run.path / "last"), weights(train(**shared).path / "last"), 2e-5)
