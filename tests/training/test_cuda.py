"""These skip without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from kit import launch, tiny, words

from imgflow.runs.journal import read_log

GPUS = torch.cuda.device_count()
ON_GPU = {key: value for key, value in os.environ.items() if key != "ACCELERATE_USE_CPU"}


def command(run_dir, **changes):
    return ["-m", "imgflow", "train", *words(tiny(run_dir=run_dir, train__steps=20, **changes))]


def last_loss(run_dir):
    return read_log(Path(run_dir))[-1]["train/loss"]


@pytest.mark.skipif(GPUS < 1, reason="needs a GPU")
@pytest.mark.parametrize("objective", ["flow", "unrolled", "shortcut", "meanflow"])
def test_the_fast_path_follows_the_plain_one(objective):
    for name, fast in (("plain", {"train__compile": "false"}), ("fast", {"train__precision": "auto"})):
        subprocess.run([sys.executable, *command(name, objective=objective, **fast)], check=True, env=ON_GPU)
    assert last_loss("fast") == pytest.approx(last_loss("plain"), rel=0.05)


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_two_gpus_over_nccl_follow_one():
    subprocess.run([sys.executable, *command("one")], check=True, env=ON_GPU)
    assert "2 x cuda" in launch(*command("two"), environment=ON_GPU).stderr
    assert last_loss("two") == pytest.approx(last_loss("one"), rel=0.01)
