"""One step: its batch, its optimizer and its average."""

from copy import deepcopy

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import assert_same, state, tiny, train
from torch import nn

from imgflow import UserError
from imgflow.api.tasks import resolve, spec_of
from imgflow.config import schema
from imgflow.runtime import hardware
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices
from imgflow.training.batches import Batches, check_divisible
from imgflow.training.ema import ema_decay
from imgflow.training.flat import Layout
from imgflow.training.learner import Learner
from imgflow.training.optimizers import Optimizer, learning_rate, whitener

CPU = torch.device("cpu")


def prepared(recipe="digits", **changes):
    config = resolve(recipe, tiny(recipe, **changes))
    return config, spec_of(config.general.task).task(config, Ranks(CPU), None)


def joined(task, config, count, micro_batch=None):
    micros = [
        micro
        for rank in range(count)
        for micro in Batches(task, config, Ranks(CPU, rank, count), "train", micro_batch)(3)
    ]
    return [
        torch.cat(part)
        for part in zip(*((m.examples.data, m.examples.noise, m.draw.t, m.draw.d) for m in micros), strict=True)
    ]


@settings(max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([2, 3, 4, 6]),
    st.integers(1, 7),
    st.sampled_from(["ot", "sinkhorn"]),
    st.none() | st.integers(2, 13),
)
def test_the_global_batch_is_the_same_however_it_is_split(count, micro, coupling, group):
    shared = {"train__batch_size": 12, "coupling": coupling, "coupling__group": group, "objective": "shortcut"}
    config, task = prepared("points", **shared)
    whole = joined(task, config, 1)
    assert_same(joined(task, config, count, micro), whole)
    assert len(whole[1].unique(dim=0)) == 12


@pytest.mark.parametrize(("size", "batch"), [(10, 4), (3, 8)])
def test_each_epoch_sees_every_example_once(size, batch):
    stream = torch.cat([epoch_indices(size, 0, step * batch, batch) for step in range(size * 2)]).reshape(-1, size)
    assert all(sorted(epoch) == list(range(size)) for epoch in stream.tolist())
    assert len(stream.unique(dim=0)) > 1


def test_a_batch_that_does_not_divide_is_refused_with_sizes_that_do():
    with pytest.raises(UserError, match="Use 9 or 12"):
        check_divisible(10, 3)


def test_the_learning_rate_rises_rests_and_falls():
    rates = [learning_rate(schema.AdamW(lr=1.0, warmup=40, decay=0.2), step, 100, 10) for step in (1, 4, 81, 91, 100)]
    assert rates == pytest.approx([0.25, 1, 1, 0.5, 0.05])


def test_the_average_warms_up_and_is_counted_in_samples():
    ema = schema.Ema(half_life=1000)
    assert ema_decay(ema, 1, 100) < 1e-5
    assert ema_decay(ema, 10**6, 100) ** 10 == pytest.approx(0.5) == ema_decay(ema, 10**6, 500) ** 2


def optimizer_of(layer, hidden, settings):
    return Optimizer(layer, Layout(layer, hidden), settings, torch.float32)


def update(optimizer):
    optimizer.collect()
    return optimizer.update(torch.tensor(1e-2))


def backward(layer, scale=100.0):
    (scale * layer(torch.linspace(-1, 1, 20 * 16).sin().mul(40).cos().reshape(20, 16)).square().mean()).backward()


def test_adamw_is_torchs_after_clipping():
    ours = nn.Linear(16, 24, bias=False)
    theirs = deepcopy(ours)
    optimizer = optimizer_of(ours, [], schema.AdamW(weight_decay=0.1, clip=0.5))
    reference = torch.optim.AdamW(theirs.parameters(), 1e-2, (0.9, 0.99), weight_decay=0.1)
    for scale in (100.0, 0.01, 5.0):
        backward(ours, scale), backward(theirs, scale)
        torch.testing.assert_close(update(optimizer), nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        reference.step(), reference.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_muon_is_torchs():
    ours = nn.Linear(16, 24, bias=False)
    theirs, start = deepcopy(ours), ours.weight.detach().clone()
    optimizer = optimizer_of(ours, [ours.weight], schema.Muon(weight_decay=0.1, clip=0))
    reference = torch.optim.Muon(theirs.parameters(), 1e-2, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for grad in torch.randn(3, 24, 16):
        ours.weight.grad, theirs.weight.grad = grad.clone(), grad.clone()
        update(optimizer), reference.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (ours.weight - start).norm()


@pytest.mark.parametrize("kind", [schema.AdamW, schema.Muon])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_a_step_that_is_not_finite_changes_nothing(kind, poison):
    layer = nn.Linear(16, 24)
    optimizer = optimizer_of(layer, [layer.weight] if kind is schema.Muon else [], kind(weight_decay=0.1, clip=0))
    backward(layer), update(optimizer)
    before = deepcopy(layer.state_dict() | optimizer.tensors())
    backward(layer)
    layer.bias.grad[0] = poison
    assert not update(optimizer).isfinite()
    assert_same(layer.state_dict() | optimizer.tensors(), before)


@pytest.mark.parametrize(
    ("features", "chosen"), [({}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")]
)
def test_bf16_is_chosen_only_with_the_instructions(monkeypatch, features, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert hardware.choose_precision("auto", CPU, needs_fp32=False) == chosen


@pytest.mark.parametrize(("precision", "objective"), [("bf16", "shortcut"), ("bf16", "meanflow"), ("fp16", "flow")])
def test_half_precision_follows_fp32(precision, objective):
    from imgflow.runs.journal import read_log

    lines = [
        read_log(train(train__precision=p, objective=objective, eval__every=0).path)[-1] for p in ("fp32", precision)
    ]
    assert lines[1]["train/skipped"] == 0
    for tag in ("train/loss", "train/grad_norm"):
        assert lines[1][tag] == pytest.approx(lines[0][tag], rel=0.1)
    assert lines[0]["train/grad_norm"] != lines[1]["train/grad_norm"]


def test_gradient_checkpointing_changes_no_weight():
    shared = {"objective": "unrolled", "model__dropout": 0.2, "eval__every": 0}
    runs = [train(run_dir=str(on), train__gradient_checkpointing=on, **shared) for on in (False, True)]
    assert_same(*map(state, runs), 1e-6)


def test_with_gradient_checkpointing_a_long_window_keeps_less_than_one_plain_step():
    def kept(window, checkpointing):
        config, task = prepared(
            objective="unrolled", objective__window=window, train__gradient_checkpointing=checkpointing
        )
        learner, sizes = Learner(config, task.model, Ranks(CPU)), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            learner.loss(Batches(task, config, Ranks(CPU), "train")(0)[0])
        return sum(sizes)

    assert kept(10, False) > 9 * kept(1, False) and kept(10, True) < kept(1, False) / 10


def test_muons_rate_falls_with_the_unets_width_unless_it_is_given():
    def rate(**settings):
        return resolve("cifar10_fast", settings).optimizer.options["lr"]

    assert rate(model="unet_small") > rate(**{"model.channels": [128]}) > rate() == 3e-3
    assert rate(**{"optimizer.lr": 0.1}) == 0.1


def test_whitening_undoes_the_correlation_of_neighbouring_taps():
    places = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
    covariance = 0.4 ** torch.cdist(places, places, 1)
    torch.testing.assert_close(whitener(0.4) @ covariance @ whitener(0.4), torch.eye(9))


def test_muon_moves_a_kernel_alike_in_either_memory_order_and_a_boosted_one_further():
    first, grad, moves = nn.Conv2d(16, 16, 3, bias=False), torch.randn(16, 16, 3, 3), []
    for order, boosted in ((torch.contiguous_format, False), (torch.channels_last, False), (torch.channels_last, True)):
        layer = deepcopy(first).to(memory_format=order)
        layout = Layout(layer, [layer.weight], [layer.weight] if boosted else [])
        optimizer = Optimizer(layer, layout, schema.Muon(whitening=0.4, boost=3), torch.float32)
        layer.weight.grad = grad.clone()
        update(optimizer)
        moves.append(layer.weight.detach() - first.weight.detach())
    torch.testing.assert_close((moves[0], 3 * moves[0]), (moves[1], moves[2]))
