"""Images a second of the 35.7M U-Net, in imgflow's real trainer and in torchcfm's example loop, taking turns.

usage: python scripts/bench/throughput.py [--sizes 32 64] [--batch 128] [key=value ...]

Both have Adam, clipping, an EMA, OT pairing, flips and a dropout of 0.1, on random pictures. Sampling and feature
extraction follow, and on a GPU the peak memory. The defaults suit the device, and aim at under nine minutes on a GPU.
"""

import argparse
import gc
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from peer import Peer, as_velocity
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

import imgflow
from imgflow import flow
from imgflow.config.recipes import parse_arguments
from imgflow.flow.grids import uniform
from imgflow.images.metrics.features import extractor
from imgflow.runs.journal import read_log
from imgflow.runtime.console import quiet
from imgflow.runtime.hardware import has_native_bf16
from imgflow.runtime.ranks import alone

DEVICE = alone().device
GPU = DEVICE.type == "cuda"
SAMPLING_STEPS = 2


def rate(count, work):
    """`work` ends by reading a result back, so the device has finished."""
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def peer_rate(pixels, args, mixed):
    peer = Peer(pixels, "unet35m", args.batch, DEVICE, mixed=mixed)
    peer.train(args.steps // 10 + 1)
    return rate(args.steps * args.batch, lambda: peer.train(args.steps))


def our_rate(source, size, args, folder, changes):
    settings = {
        "data.source": source,
        "data.size": size,
        "model.dropout": 0.1,
        "eval.every": 0,
        "ema.others": [],
        "run_dir": folder,
    }
    settings |= {"train.batch_size": args.batch, "train.steps": 2 * args.steps, "train.log_every": args.steps}
    with quiet():
        run = imgflow.train("cifar10", settings | changes | parse_arguments(args.settings))
    return read_log(run.path)[-1]["train/samples_per_s"]  # the line before holds the compilation


def training(size, args, scratch):
    pixels = np.random.default_rng(0).integers(0, 256, (GPU * 8 * args.batch + 2 * args.batch, size, size, 3), np.uint8)
    np.save(source := scratch / f"{size}.npy", pixels)
    sides = {
        "torchcfm as shipped": lambda _: peer_rate(pixels, args, mixed=False),
        "imgflow": lambda turn: our_rate(source, size, args, scratch / f"{size}-{turn}", {}),
    }
    if has_native_bf16(DEVICE):
        sides["torchcfm in bf16"] = lambda _: peer_rate(pixels, args, mixed=True)
    if has_native_bf16(DEVICE) and not GPU:
        fp32 = {"train.precision": "fp32"}
        sides["imgflow in fp32"] = lambda turn: our_rate(source, size, args, scratch / f"fp32-{size}-{turn}", fp32)
    rates, memory = {name: [] for name in sides}, dict.fromkeys(sides, "")
    for turn in range(args.turns):
        for name, side in sides.items():
            gc.collect()
            if GPU:
                torch.cuda.reset_peak_memory_stats()
            rates[name].append(side(turn))
            if GPU:
                memory[name] = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most"
    for name, found in rates.items():
        gain = statistics.mean(found) / statistics.mean(rates["torchcfm as shipped"])
        print(f"{size}x{size} {name}: {', '.join(f'{x:.2f}' for x in found)} images/s, {gain:.2f}x{memory[name]}")
    return pixels


def random_inception(path):
    """Its speed does not depend on its weights."""
    torch.save({}, path)
    with mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        torch.save(FeatureExtractorInceptionV3("inception", ["2048"], str(path)).state_dict(), path)
    return str(path)


@torch.no_grad()
def inference(pixels, args, scratch):
    size, n = pixels.shape[1], len(pixels) if GPU else args.batch
    model, peer = imgflow.load(scratch / f"{size}-0"), as_velocity(Peer(pixels, "unet35m", 1, DEVICE).network.eval())
    noise, images = torch.randn(n, 3, size, size), torch.from_numpy(pixels[:n]).movedim(3, 1)
    inception = extractor("inception", random_inception(scratch / "inception.pth"), size, DEVICE)
    jobs = {
        "imgflow sampling, calls": (
            SAMPLING_STEPS,
            lambda: model.sample(noise=noise, steps=SAMPLING_STEPS, solver="euler"),
        ),
        "torchcfm sampling, calls": (
            SAMPLING_STEPS,
            lambda: flow.euler(peer, noise.to(DEVICE), uniform(SAMPLING_STEPS)).cpu(),
        ),
        "Inception's features, images": (1, lambda: inception(images)),
    }
    for name, (each, work) in jobs.items():
        if GPU:
            work()
        print(f"{size}x{size} {name}/s: {rate(each * n, work):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[32, 64] if GPU else [32])
    parser.add_argument("--batch", type=int, default=128 if GPU else 32)
    parser.add_argument("--steps", type=int, default=30 if GPU else 2)
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_intermixed_args()
    print(torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads", f"at batch {args.batch}")
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            inference(training(size, args, Path(scratch)), args, Path(scratch))


if __name__ == "__main__":
    main()
