"""`recipe=fields` from end to end."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import assert_same, state
from PIL import Image

import imgflow
from imgflow.images.fields.scoring import crps

UNITS, OFFSETS = np.array([1e-3, 1e5]), np.array([1e3, -2e5])
TINY = {"model.channels": [16, 16], "train.steps": 2, "train.batch_size": 8, "eval.n": 8, "sample.steps": 2}


def fields(n=20, dtype=np.float64):
    return (np.random.default_rng(0).standard_normal((n, 5, 9, 2)) * UNITS + OFFSETS).astype(dtype)


def train(array=None, **changes):
    if array is not None:
        np.save("d.npy", array)
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return imgflow.train("fields", TINY | {"data.source": "d.npy", "train.precision": "fp32"} | changes)


@pytest.mark.parametrize(
    "array",
    [
        fields(),
        fields(dtype=np.float32)[..., 1],
        np.random.default_rng(0).integers(20_000, 40_000, (20, 6, 7, 4), np.uint16),
    ],
)
def test_samples_have_the_sources_type_shape_and_units(array, cli):
    """With a rate of 0 the samples are the noise, so their moments show the codec alone."""
    cli("sample", train(array, optimizer__lr=0, eval__every=0), "n=200", "out=s.npy")
    samples, real = np.load("s.npy"), array.reshape(*array.shape[:3], -1)
    assert (samples.dtype, samples.shape[1:]) == (array.dtype, real.shape[1:])
    standard = (samples - real.mean((0, 1, 2), float)) / real.std((0, 1, 2), float)
    np.testing.assert_allclose([standard.mean((0, 1, 2)), standard.std((0, 1, 2)) - 1], 0, atol=0.05)
    assert np.abs(standard).max() > 3


def test_a_run_is_chosen_by_its_statistics_and_reported_with_them(cli):
    run = train(fields(), optimizer__lr=0.05, optimizer__warmup=0)
    assert run.best.scores["field_error"] > run.best.scores["spectrum_error"] > 0
    cli("report", run, "out=page.html")
    assert "power spectra" in Path("page.html").read_text()
    cli("sample", run, "n=8", "out=s.npy"), cli("sample", run, "out=grid.png"), cli("sample", run, "n=8", "out=each")
    assert np.array_equal(np.load("each/000003.npy"), np.load("s.npy")[3])
    of_model = json.loads(cli("eval", run, "reference=d.npy", "n=8", "plot=p.png").out)
    for samples in ("s.npy", "each"):
        on_disk = json.loads(cli("eval", samples, "reference=d.npy").out)
        assert on_disk["field_error"] == pytest.approx(of_model["field_error"], rel=1e-4)
    assert json.loads(cli("eval", run).out)["field_error"] == run.result["scores"][0]["field_error"]
    assert "channel 1" in cli("prepare", "recipe=fields", "data.source=d.npy", "out=preview.png").out


def test_a_run_resumes_exactly_after_its_data_has_moved():
    same = {"eval__every": 0, "optimizer__decay": 0}
    train(fields(), run_dir="parts", **same)
    whole = train(run_dir="whole", train__steps=4, **same)
    Path("d.npy").rename("e.npy")
    assert_same(state(train(run_dir="parts", train__steps=4, data__source="e.npy", **same)), state(whole))


def test_the_likelihood_is_in_the_datas_units(cli):
    run = train(fields(), optimizer__lr=0, eval__every=0)
    exact = np.log(fields().std((0, 1, 2)) * np.sqrt(2 * np.pi * np.e)).mean()
    assert json.loads(cli("eval", run, "reference=d.npy", "metrics=nll").out)["nll"] == pytest.approx(exact, abs=1e-4)


def test_inputs_may_be_other_arrays_of_the_same_file(cli, capsys):
    np.savez("d.npz", u=fields(), forcing=fields()[..., :1] * 7)
    paired = {"condition": "paired", "condition__source": "d.npz", "condition__arrays": ["forcing"]}
    run = train(data__source="d.npz", data__arrays=["u"], optimizer__lr=0.05, optimizer__warmup=0, **paired)
    assert "ignored" not in capsys.readouterr().err
    assert run.best.scores["field_error"] > run.best.scores["crps"] > 0
    cli("sample", run, "input=d.npz", "arrays=[forcing]", "n=2", "out=s.npy")
    given = torch.from_numpy(fields()[..., :1] * 7).movedim(3, 1)
    assert np.array_equal(np.load("s.npy"), imgflow.load(run).sample(input=given, n=2).movedim(1, 3))
    assert json.loads(cli("eval", run, "metrics=psnr").out)["n"] == 2


@pytest.mark.parametrize("condition", [{"condition": "inpaint"}, {}])
def test_known_values_come_back_to_the_last_bit(condition, cli):
    holes = np.random.default_rng(0).random((5, 9)) < 0.5
    np.save("holes.npy", holes), Image.fromarray(holes).save("holes.png"), np.save("two.npy", fields(2))
    run = train(fields(), eval__every=0, **condition)
    for mask in ("holes.npy", "holes.png"):
        cli("sample", run, "input=two.npy", f"mask={mask}", "out=s.npy")
        assert np.array_equal(np.load("s.npy") != fields(2), np.broadcast_to(holes[..., None], (2, 5, 9, 2)))


def test_upscaling_and_values_work_on_fields(cli):
    np.savez("d.npz", u=fields()[:, :4, :8], heat=np.arange(20.0))
    run = train(data__source="d.npz", condition="upscale", condition__factor=2, eval__every=0)
    assert imgflow.load(run).sample(input=torch.from_numpy(fields(1)).movedim(3, 1)).shape == (1, 2, 10, 18)
    learns = {"train__steps": 5, "optimizer__warmup": 0}
    model = imgflow.load(train(data__source="d.npz", condition="values", condition__columns=["heat"], **learns))
    assert not torch.equal(model.sample(input=[[0.0]]), model.sample(input=[[19.0]]))


def test_a_network_sees_across_the_edges_that_wrap_around():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 40, 1, 1))
    waves = np.sin(np.arange(12)[:, None] * np.pi / 12 + phases[0]) + np.sin(np.arange(64) * np.pi / 32 + phases[1])
    model = imgflow.load(train(waves, eval__every=0))
    assert model.card.data["periodic"] == [False, True]
    seen = []
    model.denoiser.network.unet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    noise = torch.randn(1, 1, 12, 64)
    assert model.sample(noise=noise).shape == noise.shape
    assert torch.equal(seen[0], torch.cat([noise[..., -2:], noise, noise[..., :2]], 3))
    assert imgflow.load(train(fields(), eval__every=0, run_dir="noise")).card.data["periodic"] == [False, False]


def test_the_true_distribution_has_the_least_crps():
    first, second, truth = torch.randn(3, 1, 100_000)
    scores = [crps(spread * first, spread * second, truth)[0] for spread in (0, 0.7, 1, 1.4)]
    assert min(scores) == scores[2] == pytest.approx(np.pi**-0.5, rel=0.02)


def test_pictures_point_to_fields_for_what_they_cannot_take():
    np.save("d.npy", np.zeros((20, 8, 8, 4), np.uint8))
    with pytest.raises(imgflow.UserError, match="recipe=fields"):
        imgflow.train("images", {"data.source": "d.npy"})
