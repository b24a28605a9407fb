"""A backbone, a condition and an objective are each added from outside the package, in one file."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import tiny, train

import imgflow
from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.images.task import ImageTask
from imgflow.models.denoiser import Frozen
from imgflow.runs.journal import read_log
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches

CODE = """
import math
from dataclasses import dataclass

import torch
from torch import nn

from imgflow.flow import Flow, Objective
from imgflow.models.backbones import Backbone
from imgflow.models.conditions import Condition, Size


class Mixer(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        size, extra = math.prod(inputs.shape), sum(size.n for size in inputs.conditions.values())
        self.layers = nn.Sequential(nn.Linear(size + 2 + extra, width), nn.SiLU(), nn.Linear(width, size))

    def forward(self, x, t, d, **conditions):
        seen = torch.cat([x.flatten(1), t[:, None], d[:, None], *(8 * value for value in conditions.values())], 1)
        return x + self.layers(seen).view(x.shape)


@dataclass(frozen=True)
class Flat(Backbone):
    width: int = 32

    def build(self, inputs, like=None):
        return Mixer(inputs, self.width)


@dataclass(frozen=True)
class Brightness(Condition):
    dropout: float = 0.0
    size = Size("vector", 1)

    def for_training(self, x, rows):
        return x.mean((1, 2, 3))[:, None]

    def for_sampling(self, rows, given):
        return torch.full((len(rows), 1), float(given or 0))


class Named(Objective):
    def terms(self, model, batch, teacher):
        return {"flow": Flow().loss(model, batch, teacher), "constant": torch.full_like(batch.t, 3)}


class OneStep(Flow):
    min_step = 0.0
"""


@pytest.fixture(autouse=True)
def code(own_directory):
    Path("mine.py").write_text(CODE)


@pytest.mark.parametrize("backbone", [{"model": "mine.py:Flat", "model.width": 96}, {"model.channels": [16, 16]}])
def test_a_condition_steers_either_backbone(backbone, cli):
    np.save("levels.npy", np.arange(30, 230, dtype=np.uint8)[:, None, None, None].repeat(8, 1).repeat(8, 2))
    settings = {
        "data.source": "levels.npy",
        "condition": "mine.py:Brightness",
        "train.steps": 80,
        "optimizer.lr": 0.02,
        "eval.every": 0,
    }
    run = imgflow.train("digits", settings | backbone | {"train.batch_size": 16, "optimizer.warmup": 0})
    model = imgflow.load(run, trust_code=True)
    dark, light = (model.sample(8, 4, input=level).float().mean() for level in (-0.6, 0.6))
    assert light - dark > 60
    cli("sample", run, "trust_code=true", "n=8", "steps=4", "input=0.6", "out=light.npz")
    assert np.load("light.npz")["arr_0"].mean() == pytest.approx(light)
    with pytest.raises(UserError, match="trust_code=true"):
        imgflow.load(run)


def test_noise_is_not_paired_across_a_condition_that_names_no_classes():
    def noise(**changes):
        config = resolve("digits", tiny(**changes))
        with Batches(ImageTask(config, alone("cpu")), config, alone("cpu"), "train") as batches:
            return batches(0)[0].examples.noise

    assert torch.equal(noise(condition="mine.py:Brightness"), noise(coupling="independent"))
    assert not torch.equal(noise(), noise(coupling="independent"))


def test_the_terms_of_a_loss_are_summed_and_logged_by_name():
    line = read_log(train("points", objective="mine.py:Named", train__micro_batch=10).path)[-1]
    assert line["loss_terms/constant"] == 3
    assert line["train/loss"] == pytest.approx(line["loss_terms/flow"] + 3)
    assert line["loss_terms/flow"] == pytest.approx(read_log(train("points").path)[-1]["train/loss"], rel=1e-4)


def test_an_objective_that_needs_its_step_is_sampled_and_checked_as_the_built_in_ones_are():
    model, steps = (
        imgflow.load(imgflow.train("digits", {"objective": "mine.py:OneStep", "train.steps": 1, "eval.every": 0})),
        [],
    )
    model.denoiser.network.register_forward_pre_hook(lambda _, inputs: steps.extend(inputs[2].tolist()))
    model.sample(1)
    assert steps == [1.0]
    with pytest.raises(UserError, match="0 at t = 1"):
        train(objective="mine.py:OneStep", weighting="smooth")


def test_a_frozen_module_is_neither_copied_nor_trained_nor_saved():
    holder = torch.nn.Linear(2, 2)
    holder.teacher = Frozen(torch.nn.Linear(3, 3))
    assert deepcopy(holder).teacher.module is holder.teacher.module and list(holder.state_dict()) == ["weight", "bias"]
    assert not holder.train().teacher.module.training and not holder.teacher.module.weight.requires_grad


def test_the_unet_gives_its_inner_activation():
    model, seen = imgflow.load(train(eval__every=0)), []
    model.backbone.inner_layer(model.denoiser.network).register_forward_hook(lambda *call: seen.append(call[2].shape))
    model.sample(3, steps=1)
    assert seen == [(3, 16, 4, 4)]
