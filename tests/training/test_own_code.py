from pathlib import Path

import pytest
from kit import train

import imgflow
from imgflow import UserError
from imgflow.runs.journal import read_log

CODE = """
from dataclasses import dataclass
import math
import torch
from imgflow.flow import Flow, Objective

@dataclass(frozen=True)
class Scaled(Objective):
    factor: float = 1.0

    def loss(self, model, batch, teacher):
        return self.factor * Flow().loss(model, batch, teacher)

class Mean(Objective):
    def loss(self, model, batch, teacher):
        return Flow().loss(model, batch, teacher).mean()

class Net(torch.nn.Module):
    def __init__(self, shape, hidden: int = 8):
        super().__init__()
        size = math.prod(shape)
        self.layers = torch.nn.Sequential(torch.nn.Linear(size + 1, hidden), torch.nn.Linear(hidden, size))

    def forward(self, x, t, d):
        return self.layers(torch.cat([x.flatten(1), t[:, None]], 1)).view(x.shape)
"""


@pytest.fixture(autouse=True)
def code(own_directory):
    Path("mine.py").write_text(CODE)


def test_an_objective_gets_its_own_typed_options():
    plain, scaled = (
        train("points", train__steps=1, **o) for o in ({}, {"objective": "mine.py:Scaled", "objective__factor": "3"})
    )
    assert read_log(scaled.path)[0]["train/loss"] == pytest.approx(3 * read_log(plain.path)[0]["train/loss"])
    with pytest.raises(UserError, match="Did you mean factor"):
        train("points", objective="mine.py:Scaled", objective__facter=3)


def test_an_edited_loss_is_never_taken_for_finished():
    first = train("points", objective="mine.py:Scaled")
    Path("mine.py").write_text(CODE.replace("self.factor *", "2 * self.factor *"))
    second = train("points", objective="mine.py:Scaled")
    assert read_log(second.path)[0]["train/loss"] > 1.5 * read_log(first.path)[0]["train/loss"]
    with pytest.raises(UserError, match="the code of objective"):
        train("points", objective="mine.py:Scaled", run_dir=first.path)


def test_a_loss_that_is_not_per_sample_is_refused():
    with pytest.raises(UserError, match="one loss a sample"):
        train("points", objective="mine.py:Mean")


@pytest.mark.parametrize(("recipe", "shape"), [("points", (3, 2)), ("digits", (3, 1, 8, 8))])
def test_a_network_trains_and_opens_only_when_trusted(recipe, shape, cli):
    run = imgflow.train(recipe, {"model": "mine.py:Net", "model.hidden": 20, "train.steps": 2, "eval.n": 8})
    with pytest.raises(UserError, match="trust_code=true"):
        imgflow.load(run)
    model = imgflow.load(run, trust_code=True)
    assert model.sample(3).shape == shape and model.denoiser.network.layers[0].out_features == 20
    cli("sample", run, "n=4", "out=a.png", "trust_code=true")
