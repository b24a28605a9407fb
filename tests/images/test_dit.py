"""The transformer: its start, its geometry, its derivatives, and its way through training and fine-tuning."""

import pytest
import torch
from kit import SHORT
from torch.nn import functional
from training.test_fake_cuda import step_and_sample

import imgflow
from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.flow.meanflow import mean_velocity_and_target
from imgflow.images.networks.dit import DiT, attend, default_patch, normalise, rotate, rotations
from imgflow.images.networks.menu import BACKBONES
from imgflow.models.backbones import WEIGHTS, Inputs
from imgflow.models.conditions import Size

SMALL = DiT(width=32, depth=3, heads=2)
SIZES = {
    "label": Size("classes", 3),
    "augment": Size("vector", 4),
    "numbers": Size("values", 2),
    "condition": Size("picture", 2),
}
RUN = SHORT | {"model.name": "dit_tiny", "model.width": 32, "model.depth": 1, "data.limit": 100, "eval.every": 0}
RUN |= {"train.batch_size": 8, "eval.n": 8, "sample.steps": 2}


def trained(shape, takes_step=False, conditions=None, backbone=SMALL):
    """With no weight left at zero."""
    network = backbone.build(Inputs(shape, takes_step, conditions or {}))
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def state(shape):
    return torch.randn(2, *shape), torch.tensor([0.6, 0.8]), torch.tensor([0.1, 0.5])


def conditions(shape):
    values = torch.tensor([0, 2]), torch.randn(2, 4), torch.randn(2, 2), torch.randn(2, 2, *shape[1:])
    return dict(zip(SIZES, values, strict=True))


@pytest.mark.parametrize(
    ("shape", "patch"),
    [((1, 8, 8), 2), ((3, 32, 32), 2), ((3, 64, 48), 4), ((3, 256, 256), 16), ((16, 64, 64), 2), ((32, 8, 8), 1)],
)
def test_the_default_patch(shape, patch):
    assert default_patch(shape) == patch


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 7, 10), (3, 41, 50)])
def test_it_starts_at_zero_in_the_shape_of_its_input(shape):
    output = SMALL.build(Inputs(shape, True, SIZES))(*state(shape), **conditions(shape))
    assert output.shape == (2, *shape) and not output.any()


def test_a_pixel_reaches_its_own_patch_in_the_output_and_in_the_inner_map():
    network, (x, t, d), seen = trained((1, 7, 10)), state((1, 7, 10)), []
    for block in network.blocks:
        block.out.weight.data.zero_()
    SMALL.inner_layer(network).register_forward_hook(lambda *call: seen.append(SMALL.as_map(call[2])))
    other = x.clone()
    other[1, 0, 2, 9] += 1
    changed = network(x, t, d) != network(other, t, d)
    assert changed[1, 0, 2:4, 8:].all() and changed.sum() == 4
    assert seen[0].shape == (2, 32, 4, 5) and (seen[0] != seen[1]).any(1).nonzero().tolist() == [[1, 1, 4]]


def test_rotated_products_depend_on_the_offset_alone():
    q, k = (rotate(torch.randn(16).expand(20, 1, 1, 16), rotations(4, 5, 16)).view(20, 16) for _ in range(2))
    scores = (q @ k.T).view(4, 5, 4, 5)
    torch.testing.assert_close(scores[1:, 2:, 1:, 2:], scores[:-1, :-2, :-1, :-2])
    assert len(scores[1, 1].round(decimals=4).unique()) == 20


def test_it_tells_places_apart_in_a_blank_picture():
    output = trained((1, 8, 8))(torch.zeros(2, 1, 8, 8), *state((1, 8, 8))[1:])
    assert len(output[0, 0, ::2, ::2].round(decimals=4).unique()) == 16


def test_the_fast_ways_on_a_cpu_give_the_plain_results():
    q, k, v = torch.randn(3, 6, 2, 3, 8)
    half = attend(q.bfloat16(), k.bfloat16(), v.bfloat16())
    torch.testing.assert_close(half.reshape(q.shape).float(), attend(q, k, v), atol=0.06, rtol=0)
    torch.testing.assert_close(normalise(q, gain := torch.rand(3, 1)), functional.rms_norm(q, (8,)) * gain)


@pytest.mark.parametrize("name", SIZES)
def test_each_condition_acts_and_a_hidden_one_adds_nothing(name):
    shape = (1, 6, 6)
    network, given, arguments = trained(shape, True, SIZES), conditions(shape), state(shape)
    network.extras["label"].weight.data[3] = 0
    hidden = given | {name: torch.full_like(given[name], 3 * (name == "label"))}
    output = network(*arguments, **hidden)
    assert not output.allclose(network(*arguments, **given), atol=1e-3)
    if name != "condition":
        assert output.equal(network(*arguments, **{key: given[key] for key in given if key != name}))


def test_the_forward_derivative_is_the_finite_difference_and_survives_half_precision():
    network, (x, t, d), v = trained((3, 6, 6), True), state((3, 6, 6)), torch.randn(2, 3, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        u, rough = mean_velocity_and_target(network, x, t, d, v)
    u.sum().backward()
    network, x, t, d, v, h = *(part.double() for part in (network, x, t, d, v)), 1e-6
    slope = (network(x + h * v, t + h, d + h) - network(x - h * v, t - h, d - h)) / (2 * h)
    expected = v - d.view(2, 1, 1, 1) * slope
    torch.testing.assert_close(mean_velocity_and_target(network, x, t, d, v)[1], expected, atol=1e-3, rtol=1e-3)
    assert (rough - expected).norm() < 0.1 * expected.norm()


def test_it_learns_to_pass_on_more_noise_than_a_token_holds():
    network = DiT(width=16, depth=1, patch=8).build(Inputs((3, 8, 8), False))
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(60):
        noise, t = torch.randn(8, 3, 8, 8), 0.5 + torch.rand(8) / 2
        (loss := (network(t.view(8, 1, 1, 1) * noise, t, t) - noise).square().mean()).backward()
        optimizer.step(), optimizer.zero_grad()
    assert loss < 0.1  # the tokens alone would leave 1 - 16/192


def test_muon_takes_only_the_blocks_matrices_at_a_rate_that_falls_with_the_width():
    network = trained((4, 8, 8), True, SIZES)
    hidden = set(map(id, SMALL.hidden_matrices(network)))
    names = {name for name, weight in network.named_parameters() if id(weight) in hidden}
    layers = "query", "key", "value", "out", "gate", "up", "down"
    assert names == {f"blocks.{i}.{layer}.weight" for i in range(3) for layer in layers}
    models = [name for name in BACKBONES if name.startswith("dit")]
    rates = [resolve("images", {"data.source": "digits", "model": name}).optimizer.build().lr for name in models]
    assert rates[0] == pytest.approx(3e-3, rel=0.05) and rates == sorted(set(rates), reverse=True)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 36, 36)])
def test_with_new_conditions_it_starts_as_its_origin(shape):
    origin, arguments = trained(shape), state(shape)
    SMALL.inherit(origin, network := SMALL.build(Inputs(shape, True, SIZES), origin), ())
    torch.testing.assert_close(network(*arguments, **conditions(shape)), origin(*arguments))


def test_a_picture_that_means_something_else_is_forgotten():
    origin, arguments = trained((1, 8, 8), False, {"condition": Size("picture", 4)}), state((1, 8, 8))
    network = SMALL.build(Inputs((1, 8, 8), False, {"condition": Size("picture", 2)}), origin)
    SMALL.inherit(origin, network, {"condition"})
    blank = origin(*arguments, condition=torch.zeros(2, 4, 8, 8))
    torch.testing.assert_close(network(*arguments, condition=torch.randn(2, 2, 8, 8)), blank)


def test_fine_tuned_to_another_size_it_keeps_its_patch_and_loads_as_it_was_saved(tmp_path):
    origin, inputs = trained((3, 8, 8)), Inputs((3, 40, 36), False)
    SMALL.inherit(origin, network := SMALL.build(inputs, origin), ())
    assert network.patch == 2 != default_patch(inputs.shape)
    torch.testing.assert_close(network.state_dict(), origin.state_dict())
    SMALL.save(network, tmp_path, None)
    assert SMALL.load(inputs, tmp_path)(*(arguments := state(inputs.shape))).equal(network(*arguments))
    (tmp_path / WEIGHTS).write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        SMALL.load(inputs, tmp_path)


def test_heads_that_do_not_divide_the_width_are_refused():
    with pytest.raises(UserError, match="multiple of 4 times"):
        resolve("digits", RUN | {"model.heads": 3})


@pytest.mark.parametrize("objective", ["unrolled", "consistency", "shortcut", "meanflow"])
def test_a_run_fine_tunes_with_every_objective_in_half_precision(objective):
    origin = imgflow.train("digits", RUN | {"run_dir": "origin"})
    changes = {"init_from": str(origin), "objective": objective, "data.labels": True, "train.precision": "bf16"}
    assert imgflow.load(imgflow.train("digits", RUN | changes)).sample(2, label=1).shape == (2, 1, 8, 8)


@pytest.mark.parametrize("changes", [{"objective": "meanflow"}, {"condition": "inpaint", "model.patch": 8}])
def test_a_step_never_waits_for_the_device(changes, monkeypatch):
    if "condition" in changes:  # its sampling needs files, and calls the network as the step does
        monkeypatch.setattr("imgflow.images.model.ImageModel.sample", lambda *_, **__: [0, 0])
    assert not step_and_sample("digits", RUN | changes | {"data.labels": True, "model.dropout": 0.1}, 2)


def test_it_compiles_as_one_graph():
    shape = (3, 7, 10)
    network = trained(shape, True, SIZES, DiT(width=16, depth=1))
    arguments, given = state(shape), conditions(shape)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")(*arguments, **given)
    compiled.sum().backward()
    torch.testing.assert_close(compiled, network(*arguments, **given))
    assert all(weight.grad.any() for weight in network.parameters())
