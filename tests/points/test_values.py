import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from kit import assert_same, state, tiny, train, words

import imgflow
from imgflow.api.tasks import resolve
from imgflow.models.conditions import Numbers
from imgflow.points.scores import Reference, score_rows
from imgflow.points.table_task import TableTask
from imgflow.runtime.ranks import launched
from imgflow.training.batches import Batches

GIVEN = {"data__source": "line.csv", "condition": "values", "condition__columns": ["c"], "eval__every": 0}
STUDY = "{recipe: points, rows: {plain: {}, given: {condition: values, condition.columns: [c]}}}"
OWN_NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = torch.nn.Linear(shape[0] + 2, shape[0])

    def forward(self, x, t, d, condition):
        return self.layer(torch.cat([x, condition], 1))
"""


@pytest.fixture(autouse=True)
def line():
    """x = c / 10 + 3 N(0, 1), for c = 100 N(0, 1)."""
    c, noise = np.random.default_rng(0).normal(size=(2, 4000))
    np.savetxt("line.csv", rows := np.stack([100 * c, 10 * c + 3 * noise], 1), "%.6f", ",", header="c,x", comments="")
    return rows


def test_samples_follow_their_inputs_and_guidance_sharpens_them(cli):
    run = train("points", train__steps=500, train__batch_size=128, sample__steps=40, **GIVEN)
    Path("in.csv").write_text("note,c\nlow,-100\nhigh,50\n")
    cli("sample", run, "input=in.csv", "n=1000", "out=a.csv"), cli("sample", run, "input=in.csv", "out=b.npy")
    model, x = imgflow.load(run), np.loadtxt("a.csv", skiprows=1).reshape(2, 1000)
    assert Path("a.csv").read_text().startswith("x\n") and np.load("b.npy").shape == (2, 1)
    assert x.mean(1) == pytest.approx([-10, 5], abs=0.7) and x.std(1) == pytest.approx([3, 3], rel=0.15)
    assert np.array_equal(model.sample(1000, input=[-100, 50]).view(2, 1000), x)
    assert model.sample(1000, input=[-100], guidance=2).std() < 0.9 * x[0].std()
    expected = torch.distributions.Normal(5.0, 3.0).log_prob(points := torch.tensor([2.0, 5, 8]))
    assert model.log_prob(points, input=[50]).numpy() == pytest.approx(expected.numpy(), abs=0.25)
    scores = json.loads(cli("eval", run, "metrics=nll,energy").out)
    assert scores["nll"] == pytest.approx(scores["nll_gaussian"], abs=0.05)
    assert scores["energy"] == pytest.approx(scores["energy_gaussian"], rel=0.05)
    assert "input=" in cli("sample", run, "out=c.csv", status=2).err


def tie_of_noise_and_condition(**settings):
    config = resolve("points", tiny("points", train__batch_size=256, **GIVEN, **settings))
    with Batches(TableTask(config, launched()), config, launched(), "train") as batches:
        drawn = [batches(i)[0].examples for i in range(8)]
    pairs = torch.cat([torch.cat([e.noise, e.condition["condition"][:, :1]], 1) for e in drawn])
    return config.coupling.name, torch.corrcoef(pairs.T)[0, 1].abs().item()


def test_the_noise_is_independent_of_the_condition_even_under_ot():
    assert tie_of_noise_and_condition() == ("independent", pytest.approx(0, abs=0.07))
    assert tie_of_noise_and_condition(coupling="ot") == ("ot", pytest.approx(0, abs=0.07))
    with mock.patch.object(Numbers, "pairing_classes", return_value=None):
        assert tie_of_noise_and_condition(coupling="ot")[1] > 0.7


@pytest.mark.parametrize("objective", ["unrolled", "consistency", "shortcut", "meanflow"])
def test_every_objective_takes_the_condition(objective):
    model = imgflow.load(train("points", objective=objective, **GIVEN))
    low, high, guided = (model.sample(input=[c], guidance=w) for c, w in ((-100, 0), (100, 0), (100, 1)))
    assert low != high != guided


def test_a_users_network_gets_the_condition():
    Path("net.py").write_text(OWN_NETWORK)
    settings = {k: v for k, v in tiny("points", model="net.py:Net", **GIVEN).items() if k != "model.width"}
    model = imgflow.load(imgflow.train("points", settings), trust_code=True)
    assert model.sample(input=[-100]) != model.sample(input=[100])


def test_a_solver_is_fitted_without_inputs(cli):
    cli("tune", train("points", **GIVEN), "steps=2", "n=16", "out=tuned")
    assert imgflow.load("tuned").sample(3, input=[1, 2]).shape == (6, 1)


def test_energy_fails_the_prior_and_the_mean(line):
    reference, (a, b) = Reference(line[:, ::-1].copy(), 1), np.random.default_rng(1).normal(size=(2, 2000))
    given, each = reference.inputs(2000)
    c = given[:, 0].numpy()
    right, mean, prior = (
        score_rows(np.stack([x, c], 1), reference, 0, ["energy"], each)["energy"]
        for x in (c / 10 + 3 * a, c / 10, 10 * b + 3 * a)
    )
    assert 1.25 * right < mean < prior


def test_a_study_shares_no_pairings_between_conditions(cli):
    Path("mine.yaml").write_text(STUDY)
    settings = {"data__source": "line.csv", "data__limit": 60, "coupling": "ot", "eval__final_multiple": 0}
    cli("study", "mine.yaml", "workers=1", *words(tiny("points", **settings)))
    (run,) = (run for run in Path("runs/mine").glob("points-*") if imgflow.load(run).condition)
    assert_same(state(run), state(train("points", **GIVEN | settings | {"eval__every": 5000})))
    assert "energy" in Path("runs/mine/report.html").read_text()
