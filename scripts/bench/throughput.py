"""Images a second of the 35.7M U-Net in training, and its network calls a second in evaluation, beside torchcfm.

usage: python scripts/bench/throughput.py [--batch 32] [--turns 2] [key=value ...]

The sides take turns, on random pictures of 32x32. Both have Adam, clipping, an EMA, OT pairing, flips and a dropout of
0.1. `scripts/gpu-check` uses the same measurements for every recipe.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from imgflow import flow
from imgflow.api.tasks import resolve, spec_of
from imgflow.config.recipes import parse_arguments
from imgflow.flow.solvers import uniform
from imgflow.images.metrics.features import extractor
from imgflow.runtime.compiler import Compiler
from imgflow.runtime.hardware import arithmetic, default_device, has_native_bf16
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches
from imgflow.training.learner import PLAIN_STEPS, Learner
from imgflow.training.loop import BATCHES_AHEAD
from imgflow.training.memory import choose_micro_batch

SAMPLING_STEPS = 2
PEER_MODES = ("as shipped", "in bf16", "in bf16, compiled")


def measure(work, count, repeats, warm_ups=1):
    """`work` handles `count` things. On a GPU, the busy share is its kernels' time over the unprofiled time."""
    device, began = default_device(), time.perf_counter()
    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None

    def seconds(times):
        finish()
        start = time.perf_counter()
        for _ in range(times):
            work()
        finish()
        return (time.perf_counter() - start) / max(1, times)

    seconds(warm_ups)
    found = {"warm_up_seconds": time.perf_counter() - began}
    found["per_second"] = count / (each := seconds(repeats))
    if device.type == "cuda":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            seconds(2)
        kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        busy = sum(event.time_range.elapsed_us() for event in kernels) / 2e6
        found |= {"busy": busy / each, "kernels": len(kernels) / 2, "gib": torch.cuda.max_memory_allocated() / 2**30}
    return found


def random_pictures(folder, size, n=512):
    path = Path(folder, f"random-{size}.npy")
    if not path.exists():
        np.save(path, np.random.default_rng(0).integers(0, 256, (n, size, size, 3), np.uint8))
    return str(path)


def task_of(recipe, settings):
    config, ranks = resolve(recipe, settings), alone()
    return config, ranks, spec_of(config.general.task).task(config, ranks, None)


def our_step(recipe, settings, repeats):
    """The trainer's own step: batch, augmentation, pairing, loss, optimizer and every average."""
    config, ranks, task = task_of(recipe, settings)
    learner, steps = Learner(config, task.model, ranks), itertools.count(1)
    micro_batch = choose_micro_batch(learner.loss, task, config, ranks, learner.compiler.on)
    warm_ups = PLAIN_STEPS + 2 if learner.compiler.on or config.train.cuda_graph else 1
    with (
        arithmetic(learner.precision, ranks.device),
        Batches(task, config, ranks, "train", micro_batch, BATCHES_AHEAD, None, learner.compiler) as batches,
    ):
        found = measure(
            lambda: learner.step(i := next(steps), None, batches(i)), config.train.batch_size, repeats, warm_ups
        )
    return found | {"precision": learner.precision, "compiled": learner.compiler.on, "micro_batch": micro_batch}


def peer_of(source, network, batch, mode):
    from peer import Peer

    peer = Peer(np.load(source), network, batch, default_device(), mixed="bf16" in mode)
    if "compiled" in mode:
        peer.network.compile()
        torch.backends.cudnn.benchmark = True
    return peer


def peer_step(source, network, batch, mode, repeats):
    """All the steps are one call, so that the peer waits for its device only at the end, as in its own loop."""
    peer = peer_of(source, network, batch, mode)
    peer.train(5 if peer.device.type == "cuda" else 1)
    return measure(lambda: peer.train(repeats), batch * repeats, 1, 0)


def our_sampling(settings, n, compiled, repeats):
    """As an evaluation samples. A long one on a GPU is compiled."""
    model = task_of("cifar10", settings)[2].model
    sampling = model.sampling(solver="multistep", steps=SAMPLING_STEPS)
    job = model.for_job(sampling, n, scoring=True)
    job.compiler = Compiler("true" if compiled else "false", model.device)
    found = measure(lambda: [job.pictures(x) for x in job.generate(range(n), sampling, 0)], n * SAMPLING_STEPS, repeats)
    return found | {"precision": job.denoiser.precision}


@torch.no_grad()
def peer_sampling(source, network, n, repeats):
    from peer import as_velocity

    peer = peer_of(source, network, 1, "as shipped")
    velocity, shape = as_velocity(peer.network.eval()), (n, 3, *np.load(source).shape[1:3])

    def sample():
        flow.euler(velocity, torch.randn(shape, device=peer.device), uniform(SAMPLING_STEPS)).cpu()

    return measure(sample, n * SAMPLING_STEPS, repeats)


def inception_features(folder, n, repeats):
    """On random weights, which take as long as the real ones."""
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    torch.save({}, path := str(Path(folder, "inception.pth")))
    with mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        torch.save(FeatureExtractorInceptionV3("inception", ["2048"], path).state_dict(), path)
    network, images = extractor("inception", path, 32, default_device()), torch.zeros(n, 3, 32, 32, dtype=torch.uint8)
    return measure(lambda: network(images), n, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*")
    gpu = default_device().type == "cuda"
    parser.add_argument("--batch", type=int, default=128 if gpu else 32)
    parser.add_argument("--steps", type=int, default=30 if gpu else 2)
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_intermixed_args()
    modes = PEER_MODES[: 1 + has_native_bf16(default_device()) * (1 + gpu)]
    with tempfile.TemporaryDirectory() as folder:
        source, n = random_pictures(folder, 32), 512 if gpu else 32
        ours = {"data.source": source, "train.batch_size": args.batch, "model.dropout": 0.1, "ema.others": []}
        ours |= parse_arguments(args.settings)
        training = {f"torchcfm {m}": lambda m=m: peer_step(source, "unet35m", args.batch, m, args.steps) for m in modes}
        training["imgflow"] = lambda: our_step("cifar10", ours, args.steps)
        sampling = {
            "torchcfm as shipped": lambda: peer_sampling(source, "unet35m", n, 1),
            "imgflow": lambda: our_sampling(ours, n, gpu, 1),
        }
        for unit, sides in (("images/s", training), ("calls/s", sampling)):
            turns = [[side()["per_second"] for side in sides.values()] for _ in range(args.turns)]
            for name, rates in zip(sides, zip(*turns, strict=True), strict=True):
                gain = statistics.mean(rates) / statistics.mean(turn[0] for turn in turns)
                print(f"{name}: {', '.join(f'{rate:.2f}' for rate in rates)} {unit}, {gain:.2f}x", flush=True)


if __name__ == "__main__":
    main()
