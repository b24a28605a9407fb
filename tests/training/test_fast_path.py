"""The step compiles once, depends on fixed buffers alone, and falls back where it can't be compiled."""

import pytest
import torch
from kit import assert_same, state, timeless_log, tiny, train, words
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from imgflow import UserError
from imgflow.api.tasks import resolve, spec_of
from imgflow.models import trained
from imgflow.runtime import compiler, replay
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches
from imgflow.training.learner import Learner
from imgflow.training.memory import choose_micro_batch

OBJECTIVES = {
    "flow": {},
    "unrolled": {"schedule": "curriculum"},
    "consistency": {"schedule": "geometric", "objective__detach": True},
    "shortcut": {},
    "meanflow": {},
}


@pytest.fixture
def backend(monkeypatch):
    """Replaces Inductor. By default it traces the backward pass too, and counts the graphs."""
    torch._dynamo.reset(), counters.clear()
    real, graphs = torch.compile, []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def use(function=counting):
        monkeypatch.setattr(torch, "compile", lambda f, **options: real(f, backend=function, **options))
        return graphs

    yield use
    torch._dynamo.reset()


def learner_and_batches(recipe, **changes):
    config, ranks = resolve(recipe, tiny(recipe, **changes)), alone("cpu")
    task = spec_of(config.general.task).task(config, ranks, None)
    learner = Learner(config, task.model, ranks)
    micro_batch = choose_micro_batch(learner.loss, task, config, ranks, learner.compiler.on)
    return learner, Batches(task, config, ranks, "train", micro_batch, compiler=learner.compiler)


@pytest.mark.parametrize("objective", ["flow", "unrolled", "consistency", "shortcut"])
@pytest.mark.parametrize(("micro_batch", "variants"), [(None, 1), (7, 1), (5, 1), (3, 5)])
def test_no_objective_compiles_after_its_first_step(backend, objective, micro_batch, variants):
    graphs = backend(lambda graph, _: graphs.append(graph) or graph)
    changes = {"objective": objective, "train__micro_batch": micro_batch, "model__layers": 2, **OBJECTIVES[objective]}
    learner, batches = learner_and_batches("points", train__compile="true", **changes)
    counts = []
    for step in range(1, 5):
        learner.step(step, 4, batches(step, step / 4))
        counts.append(len(graphs))
    # The probe, the update, the loss, and the loss of a last, shorter micro batch.
    assert counts == [counts[0]] * 4 and 3 <= counts[0] <= 3 + variants and not counters["graph_break"]


def test_an_image_step_is_three_whole_graphs_and_follows_the_plain_one(backend):
    backend()
    shared = {"data__labels": True, "data__augment": "edm", "eval__every": 0, "ema__others": [0.5]}
    compiled = train(run_dir="compiled", train__compile="true", **shared)
    assert counters["frames"]["ok"] == 1 + 3  # the probe; augmentation, loss and update
    assert not counters["graph_break"]
    ours, plain = (timeless_log(run)[-1] for run in (compiled, train(**shared)))
    assert ours == pytest.approx(plain, rel=1e-3)


def test_a_long_sampling_job_compiles_its_full_batches_once(backend, monkeypatch):
    import imgflow

    model, graphs = imgflow.load(train(eval__every=0, data__labels=True)), backend()
    plain = model.sample(8, guidance=1)
    monkeypatch.setattr(type(model), "batch_size", 3)
    monkeypatch.setattr(trained, "LONG_JOB", 16)
    monkeypatch.setattr(trained, "Compiler", lambda _, device: compiler.Compiler("true", device))
    assert (model.sample(8, guidance=1).int() - plain).abs().max() <= 1 and len(graphs) == 1 + 1


def broken(*_):
    raise RuntimeError("Failed to find C compiler.\nA long essay.")


@pytest.mark.parametrize("fails_from", [1, 3])
def test_auto_falls_back_in_one_line_and_true_refuses(backend, monkeypatch, cli, fails_from):
    graphs = backend(lambda graph, _: graphs.append(graph) or (broken() if len(graphs) >= fails_from else graph))
    command = ["train", "recipe=points", *words(tiny("points", run_dir="run"))]
    refusal = cli(*command, "train.compile=true", status=2).err.splitlines()[-1]
    assert "C compiler" in refusal and "train.compile=false" in refusal

    torch._dynamo.reset(), graphs.clear()
    monkeypatch.setattr(compiler, "COMPILING_DEVICES", ["cpu"])
    lines = [line for line in cli(*command, "train.compile=auto").err.splitlines() if "compile" in line]
    assert [line for line in lines if "C compiler" in line] == [
        "Going on without torch.compile, which is slower: Failed to find C compiler."
    ]
    assert_same(state("run"), state(train("points", train__compile="false")))


class Recorder(TorchDispatchMode):
    """What a CUDA graph would hold: each operation, with the shapes of its tensors and its other arguments."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        shapes = tree_map(lambda x: x.shape if isinstance(x, torch.Tensor) else x, (args, kwargs))
        self.operations.append((function, shapes))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_step_is_the_same_series_of_operations(objective):
    changes = {"objective": objective, "train__micro_batch": 5, "ema__others": [2], **OBJECTIVES[objective]}
    learner, batches = learner_and_batches("digits", data__labels=True, optimizer__warmup=100, **changes)
    compute, recorded = learner.compute, []

    def recording(*inputs):
        with Recorder() as recorder:
            compute(*inputs)
        recorded.append(recorder.operations)

    learner.compute = recording
    for step in (1, 2, 7):
        learner.step(step, 8, batches(step, step / 8))
    assert recorded[1] == recorded[2]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fixed_buffers_give_the_plain_run(precision):
    shared = {"train__steps": 8, "model__dropout": 0.1, "train__micro_batch": 12, "train__precision": precision}
    plain, fixed = (train("points", run_dir=str(on), train__cuda_graph=on, **shared) for on in (False, True))
    assert_same(state(fixed), state(plain))
    assert timeless_log(fixed) == timeless_log(plain)


def test_a_graph_that_keeps_its_first_inputs_is_refused(monkeypatch):
    monkeypatch.setattr(replay.Replay, "__call__", lambda self, *_: self.call())
    with pytest.raises(UserError, match="differs from a plain step"):
        train("points", train__cuda_graph=True)


def test_an_outcome_is_not_a_view_of_the_buffers():
    doubled = replay.Replay(lambda x: x.mul_(2), (torch.zeros(1),), torch.device("cpu"))
    assert [outcome.item() for outcome in [doubled(torch.ones(1)), doubled(torch.full((1,), 3.0))]] == [2, 6]
