"""What many tests share: the exact Gaussian flow, tiny runs, and ways to compare them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import imgflow
from imgflow.flow import Batch
from imgflow.runs.journal import read_log

S = 0.5  # the standard deviation of the Gaussian data
TINY = {
    "digits": {
        "model.channels": [16, 16],
        "data.limit": 100,
        "train.batch_size": 8,
        "eval.n": 8,
        "sample.steps": 2,
    },
    "points": {"model.width": 32, "train.batch_size": 32, "eval.n": 32, "sample.steps": 4},
}
SHORT = {"train.steps": 4, "train.precision": "fp32", "optimizer.warmup": 0}


def tiny(recipe="digits", **changes):
    """Settings for a run of a second or so. In a keyword, `__` stands for a dot."""
    return TINY.get(recipe, {}) | SHORT | {key.replace("__", "."): value for key, value in changes.items()}


def train(recipe="digits", **changes):
    return imgflow.train(recipe, tiny(recipe, **changes))


def words(settings):
    return [
        f"{key}={str(value).replace(' ', '') if isinstance(value, list) else value}" for key, value in settings.items()
    ]


def variance(t):
    return (1 - t) ** 2 * S**2 + t**2


def gaussian_field(x, t, d=0.0):
    t = torch.as_tensor(t, dtype=x.dtype).reshape(-1, 1)
    return (t - (1 - t) * S**2) * x / variance(t)


def gaussian_mean_velocity(x, t, d):
    """The flow scales x by the ratio of the standard deviations."""
    t, d = t[:, None], d[:, None]
    mean = x * (1 - (variance(t - d) / variance(t)).sqrt()) / d.where(d > 0, 1)
    return mean.where(d > 0, gaussian_field(x, t))


def gaussian_batch(n=8, t=None, d=0.05):
    data, noise = S * torch.randn(n, 3, dtype=torch.float64), torch.randn(n, 3, dtype=torch.float64)
    t = torch.linspace(0.4, 1, n, dtype=torch.float64) if t is None else torch.full((n,), t, dtype=torch.float64)
    return Batch(data, noise, t, torch.full_like(t, d), torch.ones_like(t))


def state(run):
    """All the tensors of a run's newest checkpoint."""
    return load_file(max(Path(run, "checkpoints").glob("step-*")) / "state.safetensors")


def weights(folder):
    return {f"{file.name}/{k}": v for file in Path(folder).rglob("*.safetensors") for k, v in load_file(file).items()}


def assert_same(a, b, tolerance=0.0):
    assert a
    torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


def timeless_log(run):
    return [
        {k: v for k, v in line.items() if k not in ("elapsed", "train/samples_per_s")} for line in read_log(Path(run))
    ]


def numbers(line):
    return {name: value for name, value in line.items() if not isinstance(value, str)}


def picture(seed=0, size=(16, 16)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def write_pictures(folder, count, size=(16, 16), first=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for i in range(first, first + count):
        picture(i, size).save(Path(folder, f"{i:03d}.png"))
    return Path(folder)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher(processes=2):
    command = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--multi_gpu"]
    return [*command, "--num_processes", str(processes), "--main_process_port", str(free_port())]


def launch(*arguments, environment=None):
    done = subprocess.run(
        [*launcher(), *map(str, arguments)], capture_output=True, text=True, timeout=900, env=environment or os.environ
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def write_ddpm(folder):
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    torch.manual_seed(0)
    unet = UNet2DModel(8, 1, 1, block_out_channels=[16, 16], layers_per_block=1, norm_num_groups=4, **blocks)
    DDPMPipeline(unet, DDPMScheduler(beta_end=0.002)).save_pretrained(folder)
    return folder


def hub_model(name):
    from imgflow.runtime.hub import download

    try:
        download(name, ["config.json"])
    except imgflow.UserError:
        pytest.skip(f"{name} can't be fetched")
    return name
