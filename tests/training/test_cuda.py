"""These skip without a GPU. `scripts/gpu-check` runs them."""

import os
from pathlib import Path

import pytest
import torch
from kit import launch, tiny, train, words

import imgflow
from imgflow.models import trained
from imgflow.runs.journal import read_log
from imgflow.runtime.ranks import launched
from imgflow.training.learner import Learner

GPUS = torch.cuda.device_count()
RUN = {"train__steps": 20, "data__labels": True, "data__augment": "edm", "train__compile": "false"}
pytestmark = pytest.mark.skipif(GPUS < 1, reason="needs a GPU")


@pytest.fixture(autouse=True)
def on_gpu(monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    launched.cache_clear()
    yield
    launched.cache_clear()


def last_loss(run):
    return read_log(Path(run))[-1]["train/loss"]


@pytest.mark.parametrize("objective", ["flow", "shortcut"])
def test_the_compiled_step_and_its_graph_follow_the_plain_one(objective):
    shared, fast = RUN | {"objective": objective}, {"train__precision": "auto", "train__compile": "true"}
    plain = last_loss(train(run_dir="plain", **shared))
    for graph in (False, True):
        run = train(run_dir=f"graph-{graph}", train__cuda_graph=graph, **shared | fast)
        assert last_loss(run) == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("objective", ["unrolled", "consistency", "meanflow"])
def test_a_graph_with_dropout_and_micro_batches_follows_the_plain_step(objective, precision):
    shared = RUN | {
        "objective": objective,
        "model__dropout": 0.1,
        "train__micro_batch": 5,
        "train__precision": precision,
    }
    plain, graph = (last_loss(train(run_dir=str(on), train__cuda_graph=on, **shared)) for on in (False, True))
    assert graph == pytest.approx(plain, rel=0.02)


def test_a_step_never_waits_for_the_device(monkeypatch):
    step = Learner.step

    def strict(self, number, *rest):
        torch.cuda.set_sync_debug_mode("error" if number > 2 else "default")
        try:
            return step(self, number, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Learner, "step", strict)
    assert train(coupling="independent", objective="shortcut", **RUN).status == "finished"


def test_samples_follow_the_cpus_in_fp32_and_when_compiled(monkeypatch):
    run = train(**RUN)
    expected, model = imgflow.load(run, "cpu").sample(8, guidance=1).int(), imgflow.load(run, "cuda")
    assert (model.sample(8, guidance=1) - expected).abs().max() <= 1
    monkeypatch.setattr(trained, "LONG_JOB", 1)
    assert (model.sample(8, guidance=1, precision="auto") - expected).abs().float().mean() < 2


def test_text_trains_and_writes(text_settings):
    pytest.importorskip("nltk")
    assert len(imgflow.load(imgflow.train("text_small", text_settings)).sample(["ba be"])) == 1


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_two_gpus_over_nccl_follow_one():
    settings = {"train__steps": 20, "train__compile": "false"}
    command = ["-m", "imgflow", "train", *words(tiny(run_dir="two", **settings))]
    assert "2 x cuda" in launch(*command, environment=dict(os.environ)).stderr
    assert last_loss("two") == pytest.approx(last_loss(train(**settings)), rel=0.01)
