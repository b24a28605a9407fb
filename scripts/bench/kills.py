"""Kills real training processes at random moments, and compares the run with one that was left alone.

usage: python scripts/bench/kills.py [--kills 50] [--processes 1] key=value ...

Choose settings under which saves and evaluations take much of the time, and a run that outlasts the kills.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from imgflow.runs.journal import read_log

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("settings", nargs="+")
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--processes", type=int, default=1)
parser.add_argument("--within", type=float, default=1.0, help="seconds after the run has said what it will do")
args = parser.parse_intermixed_args()
launcher = ["-m", "accelerate.commands.accelerate_cli", "launch", "--multi_gpu", f"--num_processes={args.processes}"]
command = [sys.executable, *(launcher if args.processes > 1 else []), "-m", "imgflow", "train", *args.settings]


def kill_once(run, number, delay):
    process = subprocess.Popen([*command, f"run_dir={run}"], stderr=subprocess.PIPE, text=True)
    if not any(line.startswith("best/") for line in process.stderr):
        sys.exit("The run ended, or did not start, before all the kills.")
    time.sleep(delay)
    # The launcher hands on the signals that it can catch.
    family = psutil.Process(process.pid).children() if number == signal.SIGKILL else []
    process.send_signal(number)
    for child in family:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.communicate(timeout=300)
    return process.returncode


def outcome(run):
    subprocess.run([*command, f"run_dir={run}"], check=True, capture_output=True)
    newest = max(run.glob("checkpoints/step-*"))
    files = {
        str(f.relative_to(run)): f.read_bytes()
        for d in (newest, run / "best", run / "last")
        for f in d.rglob("*.safetensors")
    }
    log = [{k: v for k, v in line.items() if k not in ("elapsed", "train/samples_per_s")} for line in read_log(run)]
    return files, log, (run / "result.json").read_text()


with tempfile.TemporaryDirectory() as folder:
    rng, endings, killed = random.Random(0), Counter(), Path(folder, "killed")
    for _ in range(args.kills):
        number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        endings[f"{number.name}, status {kill_once(killed, number, rng.uniform(0, args.within))}"] += 1
    print(dict(endings), "by step", read_log(killed)[-1]["step"])
    same = outcome(killed) == outcome(Path(folder, "alone"))
    print("weights, best/, log and final score:", "the same" if same else "DIFFERENT")
    sys.exit(not same)
