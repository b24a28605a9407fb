"""Real processes: `accelerate launch`, signals and kills."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from kit import assert_same, launch, launcher, numbers, state, timeless_log, tiny, train, weights, words

import imgflow
from imgflow.runs.journal import read_log

ADAMW = {"optimizer": "adamw", "optimizer__lr": 1e-3, "data__augment": "flip"}
OBJECTIVES = {
    "unrolled": {
        "objective": "unrolled",
        "objective__window": 3,
        "objective__straighten": 0.1,
        "train__gradient_checkpointing": True,
    },
    "consistency": {
        "objective": "consistency",
        "objective__detach": True,
        "schedule": "geometric",
        "coupling": "sinkhorn",
    },
    "shortcut": {"objective": "shortcut", "objective__share": 0.333, "data__labels": True, "coupling__group": 3},
    "meanflow": {"objective": "meanflow"},
    "direct": {"objective": "unrolled", "parametrization": "direct"},
    "hutchinson": {"objective__variance": 0.1, "objective__variance_estimate": "hutchinson", "coupling": "independent"},
}
COMMANDS = """
import importlib, json, sys
for name, *rest in json.loads(sys.argv[1]):
    importlib.import_module(f"imgflow.cli.{name}").run(rest)
"""


def assert_close_runs(a, b):
    """Adam turns a gradient that is only rounding error into a step, so the few such weights get more room."""
    ours, theirs = (
        torch.cat([t.flatten() for n, t in sorted(state(run).items()) if n.startswith(("live", "ema"))])
        for run in (a, b)
    )
    gaps = (ours - theirs).abs()
    assert gaps.quantile(0.99) < 2e-6 and gaps.max() < 5e-3
    assert read_log(Path(a))[-1]["train/grad_norm"] == pytest.approx(read_log(Path(b))[-1]["train/grad_norm"], rel=1e-3)


def test_one_process_two_processes_and_micro_batches_give_the_same_weights():
    one = train(run_dir="one", **ADAMW)
    micro = train(run_dir="micro", train__micro_batch=3, **ADAMW)
    done = launch("-m", "imgflow", "train", *words(tiny(run_dir="two", **ADAMW)))
    assert "2 x cpu" in done.stderr
    for other in (micro, "two"):
        assert_same(weights(Path(other, "last")), weights(one.path / "last"), 2e-5)
        assert numbers(timeless_log(other)[-1]) == pytest.approx(numbers(timeless_log(one)[-1]), rel=1e-3)


def test_every_objective_and_command_works_on_two_processes(cli, text_settings):
    runs = {name: ("digits", tiny(**ADAMW, **changes, train__diagnose_every=4)) for name, changes in OBJECTIVES.items()}
    runs["points"] = "points", tiny("points", data__source="moons")
    runs["paper"] = "qqp", text_settings | {"model.self_conditioning": True, "data.source_dropout": 0.2}
    runs["aligned"] = "text_small", text_settings | {"optimizer": "adamw"}
    train(run_dir="moved", train__max_minutes=1e-9, **ADAMW)
    Path("in.txt").write_text("ba be\n\nco cu da\n")
    commands = [["train", f"recipe={recipe}", f"run_dir=two/{name}", *words(s)] for name, (recipe, s) in runs.items()]
    uses = [
        ["sample", "two/shortcut", "n=5", "out={}.npz"],
        ["sample", "two/shortcut", "n=5", "out={}-folder"],
        ["sample", "two/aligned", "input=in.txt", "out={}.txt"],
        ["eval", "two/unrolled", "n=7", "out={}.json"],
    ]
    commands += [["train", "run_dir=moved"], *([word.format("2") for word in use] for use in uses)]
    Path("commands.py").write_text(COMMANDS)
    launch("commands.py", json.dumps(commands))

    for name, (recipe, settings) in runs.items():
        assert_close_runs(f"two/{name}", imgflow.train(recipe, settings))
    assert_close_runs("moved", train(**ADAMW))
    for use in uses:
        cli(*(word.format("1") for word in use))
    assert np.abs(np.load("1.npz")["arr_0"].astype(int) - np.load("2.npz")["arr_0"]).max() <= 1
    assert sorted(os.listdir("2-folder")) == [f"00000{i}.png" for i in range(5)]  # noqa: PTH208
    assert Path("1.txt").read_text() == Path("2.txt").read_text()
    one, two = (numbers(json.loads(Path(f"{count}.json").read_text())) for count in (1, 2))
    assert two == pytest.approx(one, rel=1e-3) and two["n"] == 7


LONG = {
    "train__steps": 600,
    "train__log_every": 7,
    "train__checkpoint_every": 50,
    "eval__every": 200,
    "model__dropout": 0.1,
}


def start(prefix, run_dir, until):
    """A training process, once it has logged step `until`."""
    command = [*prefix, "-m", "imgflow", "train", "recipe=points", *words(tiny("points", run_dir=run_dir, **LONG))]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while not any(line["step"] >= until for line in read_log(Path(run_dir))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def test_signals_and_kills_change_nothing():
    whole = train("points", run_dir="whole", **LONG)
    for step, number, status in ((70, signal.SIGTERM, 75), (196, signal.SIGKILL, -9), (280, signal.SIGINT, 75)):
        process = start([sys.executable], "broken", step)
        process.send_signal(number)
        message = process.communicate(timeout=120)[1]
        assert process.returncode == status and "Traceback" not in message
    broken = train("points", run_dir="broken", **LONG)
    assert_same(state(broken), state(whole))
    assert_same(weights(broken.path / "best"), weights(whole.path / "best"))
    assert timeless_log(broken) == timeless_log(whole)


def test_two_processes_agree_on_a_step_and_save_it():
    process = start(launcher(), "run", 14)
    process.terminate()
    stops = [line for line in process.communicate(timeout=120)[1].splitlines() if "Stopped and saved at step" in line]
    step = json.loads((max(Path("run/checkpoints").glob("step-*")) / "state.json").read_text())["step"]
    assert stops and all(f"step {step}." in line for line in stops)


def test_one_dead_process_ends_the_job():
    process = start(launcher(), "run", 14)
    psutil.Process(process.pid).children()[-1].kill()
    process.communicate(timeout=120)
    assert process.returncode != 0
    assert train("points", run_dir="run", **LONG).status == "finished"
