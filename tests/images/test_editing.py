"""Variations, inpainting, interpolation, tiles and the likelihood, on any model of pictures."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import picture, train, write_ddpm, write_pictures
from PIL import Image

import imgflow
from imgflow import flow
from imgflow.flow.editing import repaint, slerp
from imgflow.flow.solvers import uniform
from imgflow.images.tiles import corners, tiled

KINDS = {
    "flow": {},
    "shortcut": {"objective": "shortcut"},
    "direct": {"parametrization": "direct", "schedule__steps": 10, "sample__steps": 10},
    "labels": {"data__labels": True},
    "upscale": {"condition": "upscale", "condition__factor": 2},
    "inpaint": {"condition": "inpaint"},
}


def correlated_field(correlation):
    """The exact field of two unit Gaussians."""
    covariance = torch.tensor([[1, correlation], [correlation, 1.0]])

    def network(x, t, d):
        s, eye = t[0], torch.eye(2)
        return x @ ((s * eye - (1 - s) * covariance) @ torch.linalg.inv((1 - s) ** 2 * covariance + s**2 * eye))

    return flow.Model(network)


def test_repainting_comes_nearer_to_the_exact_conditional_than_one_pass(monkeypatch):
    """Given that the first is 2, the second has a mean of 1.8 and a variance of 0.19."""
    data, known = torch.tensor([2.0, 0.0]).expand(4000, 2), torch.tensor([True, False])

    def filled():
        fresh = partial(torch.randn, 4000, 2)
        return repaint(correlated_field(0.9), fresh(), uniform(20), data, known, fresh)

    x = filled()
    monkeypatch.setattr("imgflow.flow.editing.ROUNDS", 1)
    assert (x[:, 0] == 2).all()
    assert abs(x[:, 1].mean() - 1.8) < min(0.35, abs(filled()[:, 1].mean() - 1.8) / 2)
    assert x[:, 1].std().item() == pytest.approx(0.19**0.5, rel=0.25)


def test_interpolated_noise_keeps_its_strength():
    a, b = torch.randn(2, 3, 32, 32)
    path = slerp(a, b, torch.linspace(0, 1, 5))
    torch.testing.assert_close(path[[0, -1]], torch.stack([a, b]))
    assert path[2].std().item() == pytest.approx(1, rel=0.05)


def test_tiles_of_a_pointwise_network_give_what_the_whole_does():
    seen = []

    def network(x, t, d, condition, label):
        seen.append(x.shape)
        return x * condition + (t * label)[:, None, None, None]

    given, times = {"condition": torch.randn(2, 1, 13, 30), "label": torch.tensor([1, 5])}, torch.rand(2)
    x = torch.randn(2, 3, 13, 30)
    blended = tiled(network, (8, 12), at_once=4)(x, times, times, **given)
    assert {shape[2:] for shape in seen} == {(8, 12)} and max(shape[0] for shape in seen) == 4
    torch.testing.assert_close(blended, network(x, times, times, **given))
    assert all(top % 4 == 0 == left % 4 for top, left in corners((100, 76), (32, 32), 4))


@pytest.mark.parametrize("kind", [*KINDS, "ddpm"])
def test_any_model_edits(kind):
    model = imgflow.load(write_ddpm("ddpm") if kind == "ddpm" else train(eval__every=0, **KINDS[kind]))
    given, mask = torch.randint(256, (2, 1, 8, 8), dtype=torch.uint8), torch.zeros(1, 1, 8, 8, dtype=torch.bool)
    mask[..., 2:6, :5] = True

    def moved(**edit):
        return (model.sample(input=given, **edit).float() - given).abs()

    assert moved(strength=0).max() == 0
    assert 0 < moved(strength=0.1).mean() < moved(strength=0.9).mean()
    filled = moved(mask=mask)
    assert filled[~mask.expand_as(filled)].max() == 0 < filled[mask.expand_as(filled)].mean()
    path = model.sample(input=given, between=3)
    assert len(path) == 3 and not torch.equal(path[1], path[0])
    if kind not in ("direct", "ddpm"):  # with random weights, neither has a smooth flow
        assert (path[[0, -1]].float() - given).abs().mean() < 2


def test_masks_as_files_keep_every_known_pixel_of_a_large_picture(cli):
    run = train(data__source=write_pictures("data", 12), condition="inpaint", eval__every=0)
    write_pictures("photos", 2, (21, 10)), write_pictures("masks", 0)
    holes = np.random.default_rng(0).random((2, 10, 21)) < 0.5
    for i, hole in enumerate(holes):
        Image.fromarray(hole).save(f"masks/{i:03d}.gif")
    cli("sample", run, "input=photos", "mask=masks", "out=made")
    for i, hole in enumerate(holes):
        same = np.asarray(Image.open(f"made/{i:03d}.png")) == np.asarray(picture(i, (21, 10)))
        assert same[~hole].all() and same[hole].mean() < 0.1
    Image.new("L", (21, 10), 1).save("dark.png"), Image.new("L", (8, 8), 255).save("small.png")
    assert "no white" in cli("sample", run, "input=photos", "mask=dark.png", "out=x", status=2).err
    assert "is 8x8" in cli("sample", run, "input=photos", "mask=small.png", "out=x", status=2).err
    assert "mask=" in cli("sample", run, "input=photos", "out=x", status=2).err
    assert not Path("x").exists()


def test_two_named_pictures_are_scaled_interpolated_and_never_replaced(cli):
    run, _ = train(eval__every=0), write_pictures("p", 2, (30, 20))
    cli("sample", run, "input=[p/000.png,p/001.png]", "between=4", "out=path.npz")
    assert np.load("path.npz")["arr_0"].shape == (4, 8, 8, 1)
    assert "won't write" in cli("sample", run, "input=p/000.png,p/001.png", "between=4", "out=p/001.png", status=2).err
    assert "two inputs" in cli("sample", run, "input=p/000.png", "between=4", "out=x", status=2).err
    assert "strength=" in cli("sample", run, "input=p", "out=x", status=2).err
    cli("sample", run, "input=p/000.png", "strength=0.5", "fit=false", "out=large.png")
    assert Image.open("large.png").size == (30, 20)


def test_an_input_of_more_than_eight_bits_keeps_its_contrast():
    grey = np.asarray(picture(0, (8, 8)).convert("L"))
    Image.fromarray((grey / 255).astype(np.float32)).save("float.tif")
    assert np.array_equal(imgflow.load(train(eval__every=0)).sample(input="float.tif", strength=0)[0, 0], grey)


def test_the_likelihood_is_in_grey_levels(cli):
    """With a rate of 0 the field stays 0, so the model is the noise itself: a Gaussian of spread 127.5."""
    run = train(optimizer__lr=0, eval__every=0)
    np.save("grey.npy", np.full((3, 8, 8), 200, np.uint8))
    exact = math.log(127.5 * math.sqrt(2 * math.pi)) + (72.5 / 127.5) ** 2 / 2
    assert json.loads(cli("eval", run, "reference=grey.npy", "metrics=nll").out)["nll"] == pytest.approx(
        exact, abs=1e-3
    )
    log_prob = imgflow.load(run).log_prob(torch.full((1, 1, 8, 8), 200, dtype=torch.uint8), steps=2)
    assert log_prob.item() / 64 == pytest.approx(-exact, abs=1e-3)
