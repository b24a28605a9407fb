"""`scripts/gpu-check`, rehearsed small."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts/bench"


@pytest.mark.skipif(not find_spec("torchcfm"), reason="needs the bench extra")
def test_every_part_runs():
    done = subprocess.run([sys.executable, SCRIPTS / "gpu_check.py", "--small", "--minutes=30"], capture_output=True)
    text = Path("gpu-check.json").read_text()
    parts, gains = json.loads(text).values()
    assert {name: part.get("error") for name, part in parts.items() if part["status"] != "ok"} == {}
    assert done.returncode == 0 and [file.name for file in Path().iterdir()] == ["gpu-check.json"]
    assert parts["step, celeba64_one_step"]["per_second"] > 0 and gains["step over torchcfm as shipped"] > 0
    assert parts["kill and resume"]["losses"] == parts["kill and resume"]["losses_unbroken"]
    assert parts["real run"]["samples"].startswith("data:image/png") and sys.prefix not in text


def test_a_part_that_fails_or_dies_or_hangs_is_recorded_and_ends_nothing_else():
    script = """
import math, os, time
from gpu_check import in_own_process, multiprocessing
multiprocessing.set_forkserver_preload(["gpu_check"])
for part, seconds in (((math.sqrt, -1), 300), ((os._exit, 7), 300), ((time.sleep, 999), 5), ((dict,), 300)):
    found = in_own_process(".", part, seconds)
    print(found["status"], found.get("error", "").splitlines()[-1:])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(SCRIPTS)}
    )
    lines = done.stdout.splitlines()
    assert "ValueError" in lines[0] and lines[1:] == [
        "failed ['exit status 7']",
        "failed ['it ran out of time']",
        "ok []",
    ]
