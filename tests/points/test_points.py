import json

import numpy as np
import pytest
import torch
from kit import train
from PIL import Image

import imgflow
from imgflow.points.distances import distances
from imgflow.points.settings import PointData
from imgflow.points.shapes import CURVES, draw_data, draw_noise, draw_shape

GENERATOR = torch.default_generator


@pytest.mark.parametrize("name", CURVES)
def test_a_shape_is_standardised(name):
    std, mean = torch.std_mean(draw_shape(name, 50_000, GENERATOR), 0)
    assert mean.abs().max() < 0.02 and (std - 1).abs().max() < 0.02


def test_moons_carries_one_moon_to_the_other_unless_a_source_is_named():
    data, noise = (draw(PointData("moons"), 1000, GENERATOR) for draw in (draw_data, draw_noise))
    assert torch.cdist(data, noise).min() > 0.15
    both = draw_data(PointData("moons", "gaussian"), 1000, GENERATOR)
    assert distances(both, torch.cat([data[:500], noise[:500]]))["w1"] < 0.15
    assert draw_noise(PointData("moons", "circle"), 100, GENERATOR).norm(dim=1).std() < 0.1


def test_the_distances_of_a_known_pair_of_clouds():
    found = distances(torch.tensor([[0.0, 0], [10, 0]]), torch.tensor([[10.0, 3], [0, 1]]))
    assert found == pytest.approx({"w1": 2, "w2": 5**0.5, "w3": 14 ** (1 / 3), "chamfer": 10})


@pytest.mark.parametrize(("objective", "steps"), [("flow", 20), ("shortcut", 1), ("shortcut", 3), ("meanflow", 1)])
def test_training_reaches_the_circle(objective, steps):
    settings = {"train__steps": 900, "train__batch_size": 128, "model__width": 64, "optimizer__lr": 5e-3}
    run = train("points", data__source="circle", objective=objective, coupling="independent", eval__every=0, **settings)
    radii = imgflow.load(run).sample(500, steps).norm(dim=1)
    # Noise is 0.55 from the circle, and one step of plain flow matching ends at its centre, 1.41 away.
    assert (radii - 2**0.5).abs().mean() < 0.3


def test_the_commands(cli):
    run = train("points")
    cli("sample", run, "n=600", "out=a.npy"), cli("sample", run, "out=a.png"), cli("tune", run, "steps=3", "out=tuned")
    assert np.allclose(np.load("a.npy")[:520], imgflow.load(run).sample(520), atol=1e-6)
    assert Image.open("a.png").size == (600, 320)
    direct, saved = (json.loads(cli("eval", *w).out) for w in ((run, "n=600"), ("a.npy", "reference=s_curve")))
    assert direct["w1_floor"] < direct["w1"] == saved["w1"] <= direct["w2"] <= direct["w3"]
    assert direct["protocol"] == saved["protocol"]
    assert json.loads(cli("eval", "tuned", "n=8").out)["nfe"] == 3
