"""The equations get the right inputs on their way through a run, a saved model and the sampler."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import S, train, write_pictures

import imgflow
from imgflow import UserError
from imgflow.api.training import configure

IDEAL = """
import torch

class Next(torch.nn.Module):
    # The best next state for Gaussian data of spread 0.5, for the step that it is told, or for a fixed one.
    def __init__(self, shape, step: float = 0.0):
        super().__init__()
        self.step, self.unused = step, torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, t, d):
        t, d = t[:, None], self.step or d[:, None]
        return x - d * (t - (1 - t) / 4) * x / ((1 - t) ** 2 / 4 + t**2) + 0 * self.unused
"""


def ideal(**changes):
    Path("ideal.py").write_text(IDEAL)
    settings = {"model": "ideal.py:Next", "parametrization": "direct", "train.steps": 2, "eval.every": 0}
    return imgflow.train("points", settings | {key.replace("__", "."): value for key, value in changes.items()})


def euler_spread(steps):
    spread = 1.0
    for t in torch.linspace(1, 0, steps + 1)[:-1].tolist():
        spread *= 1 - (t - (1 - t) * S**2) / ((1 - t) ** 2 * S**2 + t**2) / steps
    return spread


def spread(model, steps=None):
    return (model.sample(64, steps).norm() / model.noise(0, range(64)).norm()).item()


@pytest.mark.parametrize(
    "changes", [{}, {"model__step": 0.01}, {"model__step": 0.02, "schedule__steps": 50}, {"schedule": "geometric"}]
)
def test_an_ideal_next_state_gives_eulers_result_at_any_step_count(changes):
    model = imgflow.load(ideal(**changes), trust_code=True)
    assert [spread(model, steps) for steps in (10, 100, 300)] == pytest.approx(
        list(map(euler_spread, (10, 100, 300))), 1e-3
    )


def test_the_built_in_network_is_told_the_step_of_a_next_state():
    model = imgflow.load(train("points", parametrization="direct", schedule="geometric"))
    x, t = torch.ones(1, 2), torch.ones(1)
    assert not torch.equal(*(model.velocity().call(x, t, d).output for d in (0.25, 0.5)))


def test_a_format_1_next_state_is_right_at_its_trained_step_and_refuses_the_others():
    folder = ideal(model__step=0.02, schedule__steps=50).path / "last"
    card = json.loads((folder / "imgflow.json").read_text()) | {"format": 1, "min_step": None}
    kept = {key: value for key, value in card.items() if key not in ("step_sizes", "condition", "run")}
    (folder / "imgflow.json").write_text(json.dumps(kept))
    model = imgflow.load(folder, trust_code=True)
    assert spread(model) == pytest.approx(euler_spread(50), 1e-3)
    for how in ({"steps": 100}, {"grid": "karras"}):
        with pytest.raises(UserError, match="only with steps=50"):
            model.sample(4, **how)


@pytest.mark.parametrize(
    ("origin", "recipe", "weighting"), [("edm", "digits", "edm"), ("field", "cifar10_edm", "uniform")]
)
def test_fine_tuning_takes_the_weighting_of_the_inherited_parametrization(origin, recipe, weighting):
    config, _ = configure(recipe, {"init_from": train(parametrization=origin, eval__every=0)})
    assert (config.general.parametrization, config.general.weighting) == (origin, weighting)


def test_a_class_called_null_can_be_asked_for(cli):
    write_pictures("f/null", 3), write_pictures("f/a", 3, first=3)
    run = train(data__source="f", data__labels=True, eval__every=0, optimizer__lr=0.05)
    cli("sample", run, "n=2", "label=null", "out=a.npz")
    assert np.array_equal(np.load("a.npz")["arr_0"], imgflow.load(run).sample(2, label="null").movedim(1, 3))


def dtypes_in(monkeypatch, **changes):
    """The precision of every call of the network in a run, on a device that has bf16."""
    seen, forward = set(), torch.nn.Conv2d.forward
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda *given: seen.add((out := forward(*given)).dtype) or out)
    return train(objective="shortcut", train__steps=1, **changes), seen


def test_fp32_is_fp32_in_the_teacher_the_validation_and_the_scores(monkeypatch):
    run, seen = dtypes_in(monkeypatch, train__precision="fp32")
    assert seen == {torch.float32} and imgflow.load(run).sampling().precision == "fp32"


def test_a_score_is_in_bf16_where_that_is_native_and_its_protocol_says_so(monkeypatch, cli):
    run, seen = dtypes_in(monkeypatch, train__precision="auto")
    assert seen == {torch.bfloat16}
    exact = json.loads(cli("eval", run, "precision=fp32").out)
    assert run.result["scores"][0]["protocol"] == f"{exact['protocol']}-bf16"
    seen.clear(), imgflow.load(run).sample(1)
    assert seen == {torch.float32}
