"""Tests and times imgflow on this machine's GPU, with no network and in under ten minutes.

usage: scripts/gpu-check [DATA] [--out gpu-check.json] [--small]

It runs the CUDA tests, a kill and resume, a short real run on the pictures in DATA, and the benchmark beside torchcfm.
Without DATA it trains on patches of scikit-learn's two photographs. Each part has a process and a time limit of its
own, so one failure does not end the others. The result holds the real run's samples, as a PNG data URL.
`--small` rehearses all of it on tiny networks, also on a CPU. Install first with `scripts/setup dev,text,bench`.
"""

import argparse
import base64
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import throughput
import torch

from imgflow.config.recipes import names_in, shipped
from imgflow.runs.journal import read_log
from imgflow.runs.run import Run
from imgflow.runtime.files import read_json, to_json, write_json
from imgflow.runtime.hardware import default_device

ROOT = Path(__file__).resolve().parents[2]
FIRST_RECIPES = ["cifar10", "cifar10_fast", "images"]
UNTIMED_SHARE = 0.35  # of the time limit, for the tests and for filling the compiler's cache


def machine():
    found = {name: version(name) for name in ("imgflow", "torch", "diffusers", "accelerate")}
    found |= {"python": sys.version.split()[0], "cores": os.cpu_count(), "device": default_device().type}
    if found["device"] == "cuda":
        gpu = torch.cuda.get_device_properties(0)
        found |= {"gpu": gpu.name, "gpus": torch.cuda.device_count(), "gib": gpu.total_memory / 2**30}
        found["cuda"] = torch.version.cuda
    return found


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr)[-3000:])
    return done


def as_words(settings):
    return [f"{key}={value}".replace(", ", ",") for key, value in settings.items()]


def cuda_tests(workers):
    tests = ROOT / "tests/training/test_cuda.py"
    done = python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--numprocesses={workers}", tests)
    return {"summary": done.stdout.splitlines()[-1]}


def kill_and_resume(folder, steps):
    """A GPU's sums differ from run to run, so the losses are close there, and equal on a CPU."""
    settings = {"train.steps": steps, "train.checkpoint_every": steps // 4, "train.log_every": steps // 4}
    settings |= {"train.batch_size": 16, "train.compile": "false", "eval.every": 0}
    command, killed, whole = ["-m", "imgflow", "train", *as_words(settings)], folder / "killed", folder / "whole"
    process = subprocess.Popen([sys.executable, *command, f"run_dir={killed}"], stderr=subprocess.DEVNULL)
    while process.poll() is None and not read_log(killed):
        time.sleep(0.01)
    process.kill(), process.wait()
    at = read_log(killed)[-1]["step"]
    python("-m", "imgflow", "train", f"run_dir={killed}"), python(*command, f"run_dir={whole}")
    losses = [[line["train/loss"] for line in read_log(run)] for run in (killed, whole)]
    np.testing.assert_allclose(*losses, rtol=0.05)
    if at == steps:
        raise RuntimeError("the run ended before it could be killed")
    return {"killed_after_step": at, "losses": losses[0], "losses_unbroken": losses[1]}


def photograph_patches(folder):
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    patches = [p[y : y + 64 : 2, x : x + 64 : 2] for p in photos for y in range(0, 360, 16) for x in range(0, 576, 16)]
    np.save(folder / "patches.npy", np.stack(patches))
    return folder / "patches.npy"


def real_run(folder, data, settings):
    run, settings = folder / "real", settings | {"data.source": data or photograph_patches(folder)}
    launcher = ["-m", "accelerate.commands.accelerate_cli", "launch", "--num_processes=1"]
    python(*launcher, "-m", "imgflow", "train", "recipe=cifar10_fast", f"run_dir={run}", *as_words(settings))
    log, grid = read_log(run), max((run / "samples").glob("step-*[0-9].png"))
    return {
        "log": [
            {k: v for k, v in line.items() if k.startswith(("step", "elapsed", "train/", "val/", "eval/"))}
            for line in log
        ],
        "best_step": Run(run).best.step,
        "final": Run(run).result["scores"],
        "samples": f"data:image/png;base64,{base64.b64encode(grid.read_bytes()).decode()}",
    }


def text_data(folder):
    """Generated pairs of Quora's length, and a tokenizer of BERT's size that needs no download."""
    from transformers import BertTokenizer

    words, rng = [f"w{i}" for i in range(30_000)], np.random.default_rng(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder / "tokenizer")
    lines = [
        [" ".join(words[i % len(words)] for i in rng.zipf(1.2, rng.integers(6, 22))) for _ in "st"] for _ in range(2000)
    ]
    (folder / "pairs.jsonl").write_text("".join(json.dumps({"src": s, "trg": t}) + "\n" for s, t in lines))
    return {"data.source": str(folder / "pairs.jsonl"), "model.pretrained": str(folder / "tokenizer")}


def field_data(folder, size):
    np.save(folder / "fields.npy", np.random.default_rng(0).standard_normal((512, size, size, 4), np.float32))
    return {"data.source": str(folder / "fields.npy")}


def latent_data(folder, aligned, small):
    """Frozen networks with random weights. The autoencoder is no part of a step, so only its layout is the real one."""
    from diffusers import AutoencoderTiny
    from transformers import Dinov2Config, Dinov2Model

    widths = dict.fromkeys(["encoder_block_out_channels", "decoder_block_out_channels"], (8,) * 4)
    AutoencoderTiny(**widths).save_pretrained(folder / "vae")
    size = 32 if small else 256
    settings = {"data.source": throughput.random_pictures(folder, size), "data.size": size, "data.labels": False}
    settings |= {"data.vae": str(folder / "vae")} | ({"model": "dit_tiny"} if small else {})
    if aligned:
        Dinov2Model(Dinov2Config(num_hidden_layers=1 if small else 12)).save_pretrained(folder / "dinov2")
        settings["align.encoder"] = str(folder / "dinov2")
    return settings


def recipe_step(folder, recipe, small, repeats, changes):
    """All recipes get the peer's batch, and those of pixels its dropout."""
    stored, settings = shipped(recipe), {"train.batch_size": 8 if small else 128}
    own = Path(tempfile.mkdtemp(dir=folder))
    if stored["task"] == "text":
        settings |= text_data(own) | ({"model": "bert_small"} if small else {})
    elif stored["task"] == "fields":
        settings |= field_data(own, 8 if small else 64)
    elif "data.vae" in stored:
        settings |= latent_data(own, "align.encoder" in stored, small)
    elif stored["task"] == "images":
        size = 8 if small else stored["data.size"]
        settings |= {"data.source": throughput.random_pictures(folder, size), "data.size": size}
        settings |= {"data.crop": "center", "model.dropout": 0.1} | ({"model": "unet_tiny"} if small else {})
    return throughput.our_step(recipe, settings | changes, repeats)


def benchmarks(folder, small):
    """By name, the most telling first: a function and its arguments."""
    network, batch, n, repeats = ("unet_small", 8, 2, 1) if small else ("unet35m", 128, 512, 20)
    sources = {size: throughput.random_pictures(folder, 8 if small else size) for size in (32, 64)}
    sampled = {"data.source": sources[32]} | ({"data.size": 8, "model": "unet_tiny"} if small else {})
    modes = throughput.PEER_MODES[:2] if small else throughput.PEER_MODES[::2]
    peers = {
        size: {
            f"step {size}x{size}, torchcfm {m}": (throughput.peer_step, source, network, batch, m, repeats)
            for m in modes
        }
        for size, source in sources.items()
    }
    # These two differ from qqp only in their data.
    recipes = [name for name in dict.fromkeys([*FIRST_RECIPES, *names_in("recipe")]) if name not in ("paws", "parasci")]
    steps = [(f"step, {name}", (recipe_step, folder, name, small, repeats, {})) for name in recipes]
    graph = {"train.cuda_graph": True}
    return {
        **dict(steps[:2]),
        "step, cifar10_fast as a CUDA graph": (recipe_step, folder, "cifar10_fast", small, repeats, graph),
        **peers[32],
        "sampling, compiled": (throughput.our_sampling, sampled, n, not small, repeats),
        "sampling, not compiled": (throughput.our_sampling, sampled, n, False, repeats),
        "sampling, torchcfm as shipped": (throughput.peer_sampling, sources[32], network, n, min(3, repeats)),
        "Inception's features": (throughput.inception_features, folder, n, min(3, repeats)),
        **dict(steps[2:3]),
        **peers[64],
        **dict(steps[3:]),
    }


def _child(path, function, *arguments):
    try:
        write_json(path, {"status": "ok", **function(*arguments)})
    except Exception:
        write_json(path, {"status": "failed", "error": traceback.format_exc()[-3000:]})


def in_own_process(folder, part, seconds):
    if seconds < 5:
        return {"status": "skipped", "error": "no time was left"}
    path, start = Path(tempfile.mkdtemp(dir=folder), "result.json"), time.monotonic()
    process = multiprocessing.get_context("forkserver").Process(target=_child, args=(path, *part))
    process.start(), process.join(seconds)
    if process.is_alive():
        with suppress(psutil.NoSuchProcess):
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
    why = "it ran out of time" if process.exitcode in (None, -signal.SIGKILL) else f"exit status {process.exitcode}"
    found = read_json(path) if path.exists() else {"status": "failed", "error": why}
    return found | {"seconds": round(time.monotonic() - start, 1)}


def gains(parts):
    def ratio(ours, theirs):
        rates = [parts.get(name, {}).get("per_second") for name in (ours, theirs)]
        return rates[0] / rates[1] if all(rates) else None

    return {
        "step over torchcfm as shipped": ratio("step, cifar10", "step 32x32, torchcfm as shipped"),
        "step over torchcfm in bf16, compiled": ratio("step, cifar10", "step 32x32, torchcfm in bf16, compiled"),
        "CUDA graph over the plain step": ratio("step, cifar10_fast as a CUDA graph", "step, cifar10_fast"),
        "compiled sampling over plain": ratio("sampling, compiled", "sampling, not compiled"),
        "sampling over torchcfm as shipped": ratio("sampling, compiled", "sampling, torchcfm as shipped"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--minutes", type=float, default=9.5)
    args = parser.parse_args()
    deadline, parts = time.monotonic() + 60 * args.minutes, {}
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo", "diffusers.models.unets.unet_2d"])

    def run(name, part, most):
        parts[name] = found = in_own_process(folder, part, min(most, deadline - time.monotonic()))
        rate = f", {found['per_second']:,.1f} a second" if "per_second" in found else ""
        print(f"{name}: {found['status']}{rate}", flush=True)
        return found

    def save():
        text = to_json({"parts": parts, "gains": gains(parts)}, indent=2)
        for place in filter(None, (args.data, folder, ROOT, sys.prefix, Path.home())):
            text = text.replace(str(Path(place).resolve()), "...")
        args.out.write_text(text + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ |= {"IMGFLOW_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1", "PYTHONWARNINGS": "ignore"}
        found, timed = run("machine", (machine,), 90), benchmarks(folder, args.small)
        if found.get("device") != "cuda" and not args.small:
            save()
            sys.exit(found.get("error") or "This machine has no GPU. To rehearse on its CPU, add --small.")
        # Nothing is timed yet, so these share the machine. The benchmarks among them only fill the compiler's cache.
        most, workers = 60 * args.minutes * UNTIMED_SHARE, min(os.cpu_count() // 4, int(found.get("gib", 0) // 18))
        with ThreadPoolExecutor(2 + workers) as pool:
            pool.submit(run, "CUDA tests", (cuda_tests, workers), most)
            pool.submit(run, "kill and resume", (kill_and_resume, folder, 40 if args.small else 200), most)
            for name in [name for name in timed if "compiled" in name or name.startswith("step, ")][: 2 * workers]:
                end = time.monotonic() + most
                pool.submit(lambda part=timed[name], end=end: in_own_process(folder, part, end - time.monotonic()))
        settings = {"train.steps": 600, "eval.every": 300, "eval.n": 512, "eval.steps": 10, "eval.features": "pixels"}
        settings |= {"eval.final_multiple": 1, "ema.others": [], "data.limit": 20_000}
        if args.small:
            settings |= {"model": "unet_tiny", "data.size": 8, "train.batch_size": 8, "data.limit": 100}
            settings |= {"train.steps": 4, "eval.every": 2, "eval.n": 8}
        ordered = list(timed.items())
        ordered.insert(5, ("real run", (real_run, folder, args.data, settings)))
        for name, part in ordered:
            save()
            run(name, part, most)
        save()
    print(f"Wrote {args.out}")
    sys.exit(any(part["status"] == "failed" for part in parts.values()))


if __name__ == "__main__":
    main()
