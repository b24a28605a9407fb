"""Runs and models as each released format saved them. They are never made again: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import imgflow
from imgflow.models.card import FORMAT
from imgflow.runs.journal import read_log

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request):
    shutil.copytree(SAVED / f"format{request.param}", "saved")
    return json.loads(Path("saved/expected.json").read_text())


@pytest.mark.parametrize("name", ["images", "points"])
def test_a_saved_run_samples_and_resumes(expected, name):
    samples = imgflow.load(f"saved/{name}").sample(2).float()
    torch.testing.assert_close(
        samples, torch.tensor(expected[name]["samples"]), atol=1 if name == "images" else 1e-4, rtol=0
    )
    run = imgflow.train(settings={"run_dir": f"saved/{name}", "train.steps": 6})
    assert [line["step"] for line in read_log(run.path)] == [4, 6]
    assert read_log(run.path)[-1]["train/loss"] == pytest.approx(expected[name]["loss"], rel=1e-3)


def test_a_saved_text_model_writes_the_same(expected):
    assert imgflow.load("saved/text").sample(list(expected["text"])) == list(expected["text"].values())
