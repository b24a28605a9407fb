"""What surrounds a training step, and how each objective, solver, metric and reader grows with its input.

usage: python scripts/bench/parts.py [overhead] [start] [growth] [inputs]
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from pathlib import Path
from shutil import make_archive

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import imgflow
from imgflow.api.tasks import resolve
from imgflow.cli.main import main as command
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData
from imgflow.images.task import ImageTask
from imgflow.runs.journal import Journal, read_log
from imgflow.runs.run import Run
from imgflow.runtime.console import quiet
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches
from imgflow.training.diagnostics import diagnose
from imgflow.training.evaluation import Evaluation
from imgflow.training.learner import Learner
from imgflow.training.monitor import Monitor, Totals


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        work(*arguments, **options)
    return time.perf_counter() - start


def pictures(n, size=32):
    np.save(path := f"{n}-{size}.npy", np.random.default_rng(n).integers(0, 256, (n, size, size, 3), np.uint8))
    return path


def overhead():
    """On the small U-Net, beside which the rest weighs far more than beside the large one."""
    settings = {"data.source": pictures(5000), "data.size": 32, "model": "unet_small"}
    config, ranks = resolve("images", settings), alone()
    task, train = ImageTask(config, ranks), config.train
    learner, batches = Learner(config, task.model, ranks), Batches(task, config, ranks, "train")
    monitor = Monitor(ranks, train.batch_size, 1.0, Totals())
    outcome = learner.step(1, None, batches(0))
    step = np.mean([seconds(lambda micro: learner.step(1, None, micro).grad_norm.item(), batches(i)) for i in range(5)])

    def log(journal):
        monitor.pending += [outcome] * train.log_every
        monitor.collect()
        journal.write(1, 0.0, monitor.tags())

    Path("run").mkdir()
    with closing(Journal(Path("run"), 0)) as journal:
        validation = Evaluation(task, config, Run(Path("run")), ranks).validation_loss
        costs = {
            "data, augmentation and pairing": np.mean([seconds(batches, i) for i in range(20)]),
            "logging": seconds(log, journal) / train.log_every,
            "validation loss": seconds(validation, train.batch_size) / train.validate_every,
            "diagnostics": seconds(diagnose, learner.loss, task, config, 1, train.batch_size) / train.diagnose_every,
        }
    for name, cost in (costs | {"together": sum(costs.values())}).items():
        print(f"{name}: {cost / step:.2%} of a step")


def start():
    def python(*arguments):
        run = [sys.executable, *arguments]
        return min(seconds(subprocess.run, run, check=True, capture_output=True) for _ in range(2))

    settings = {"data.source": pictures(50_000), "eval.every": 0}
    leave = "import os, imgflow.training.learner as module; module.Learner.step = lambda *_: os._exit(0)"
    programs = {
        "imgflow --help": ["-m", "imgflow", "--help"],
        "importing torch and diffusers' U-Net": ["-c", "from diffusers import UNet2DModel; import os; os._exit(0)"],
        "to the first step": ["-c", f"{leave}; import imgflow; imgflow.train('cifar10', {settings})"],
    }
    for name, arguments in programs.items():
        print(f"{name}: {python(*arguments):.2f} s")


def write_sources(n):
    """The same pictures in every container."""
    Path(folder := f"folder{n}").mkdir()
    pixels = np.load(array := pictures(n))
    for i, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"{folder}/{i}.png")
    pq.write_table(pa.table({"image": [file.read_bytes() for file in Path(folder).iterdir()]}), f"{n}.parquet")
    return {"folder": folder, "zip": make_archive(folder, "zip", folder), "parquet": f"{n}.parquet", "npy": array}


def row(name, sizes, measure):
    small, large = (measure(size) for size in sizes)
    print(f"| {name} | {sizes[0]:,}: {small:.3f} s | {sizes[1]:,}: {large:.3f} s | {large / small:.1f} |", flush=True)


def growth():
    def step_time(objective, batch):
        settings = {"objective": objective, "train.batch_size": batch, "train.steps": 6, "train.log_every": 3}
        return batch / read_log(imgflow.train("digits", settings | {"eval.every": 0}).path)[-1]["train/samples_per_s"]

    def metric_time(metric, n):
        words = ["eval", pictures(n, 16), f"reference={pictures(n + 1, 16)}", "features=pixels", f"metrics={metric}"]
        return min(seconds(command, words) for _ in range(2))

    for objective in ("flow", "unrolled", "consistency", "shortcut", "meanflow"):
        row(f"a step of {objective}", (32, 320), lambda batch, name=objective: step_time(name, batch))
    model = imgflow.load(imgflow.train("digits", {"train.steps": 20, "eval.every": 0}))
    for solver in ("euler", "multistep", "heun", "dopri5"):
        row(solver, (20, 200), lambda n, name=solver: seconds(model.sample, n, 10, name))
    for metric in ("fd_pixels", "kid", "precision", "copied"):
        row(metric, (500, 5000), lambda n, name=metric: metric_time(name, n))
    sources = {n: write_sources(n) for n in (1000, 10_000)}
    for kind in sources[1000]:
        row(kind, list(sources), lambda n, kind=kind: seconds(load_images, ImageData(sources[n][kind], 32)))


def inputs():
    """The readers and commands of conditions, editing and fields, with a tiny U-Net at 16x16."""

    def succeeds(*words):
        assert command([str(word) for word in words]) == 0

    def timed(name, sizes, words):
        measure = lambda n: seconds(succeeds, *words(n))  # noqa: E731
        measure(sizes[0] + 1)  # imports
        row(name, sizes, measure)

    def folder(n):
        if not Path(name := f"folder{n}").exists():
            Path(name).mkdir()
            for i, picture in enumerate(np.load(pictures(n, 16))):
                Image.fromarray(picture).save(f"{name}/{i}.png")
            Path(name, "metadata.csv").write_text("file_name,a\n" + "".join(f"{i}.png,{i / 7}\n" for i in range(n)))
        return name

    def large(n):
        Image.fromarray(np.zeros((n // 100, 100, 3), np.uint8)).save(f"large{n}.png")
        return f"large{n}.png"

    def fields(n):
        np.save(f"fields{n}.npy", np.random.default_rng(n).random((n, 16, 16, 4), np.float32))
        return f"fields{n}.npy"

    short = ["model=unet_tiny", "train.steps=2", "eval.every=0"]
    tiny, few = ["recipe=images", "data.size=16", *short], (20, 200)
    succeeds("train", *tiny, f"data.source={folder(50)}", "run_dir=plain")
    succeeds("train", *tiny, f"data.source={folder(50)}", "condition=upscale", "run_dir=upscaler")
    succeeds("train", "recipe=fields", *short, f"data.source={fields(50)}", "run_dir=field")
    Image.fromarray(np.eye(16, dtype=bool)).save("mask.png")
    many, out = (1000, 10_000), "out=made.npz"
    prepare = lambda n, *words: ["prepare", *tiny, f"data.source={folder(n)}", *words]  # noqa: E731
    timed("prepare, paired files", many, lambda n: prepare(n, "condition=paired", f"condition.source={folder(n + 5)}"))
    timed("prepare, values", (1100, 11_000), lambda n: prepare(n, "condition=values", "condition.columns=[a]"))
    timed("sample input=", few, lambda n: ["sample", "upscaler", f"input={folder(n)}", "fit=true", f"out=made{n}"])
    timed(
        "sample in tiles, pixels",
        (1600, 16_000),
        lambda n: ["sample", "plain", f"input={large(n)}", "strength=1", "fit=false", out],
    )
    timed("sample strength=", few, lambda n: ["sample", "plain", f"input={folder(n)}", "strength=0.5", out])
    timed("sample mask=", (5, 50), lambda n: ["sample", "plain", f"input={folder(n)}", "mask=mask.png", out])
    timed("sample between=", few, lambda n: ["sample", "plain", f"input={folder(2)}", f"between={n}", out])
    timed("eval psnr,ssim", few, lambda n: ["eval", "upscaler", f"reference={folder(n)}", "metrics=psnr,ssim"])
    timed("eval nll", (4, 40), lambda n: ["eval", "plain", f"reference={folder(n)}", "metrics=nll"])
    timed("sample fields", few, lambda n: ["sample", "field", f"n={n}", "out=made.npy"])
    timed("eval fields on disk", many, lambda n: ["eval", fields(n), f"reference={fields(n + 2)}"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["overhead", "start", "growth", "inputs"]:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch), quiet():
            os.environ["IMGFLOW_CACHE"] = scratch
            {"overhead": overhead, "start": start, "growth": growth, "inputs": inputs}[part]()
