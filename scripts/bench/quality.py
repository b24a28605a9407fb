"""Time to the held-out loss that torchcfm has after 15 minutes, with small U-Nets of equal size.

usage: python scripts/bench/quality.py PICTURES [--steps 200 600] [--seeds 0 1] [key=value ...]

First the peer's pace is timed, which turns its minutes into steps. Its runs of that many steps, one for each learning
rate, are kept in --out, so a second call times only imgflow. `recipe=cifar10_fast` then trains once for each of
--steps, since its learning rate falls at the end of a run. Neither side's imports are counted.

Both sides have OT pairing, the field's squared error and no dropout. The loss is on pictures that neither trains on,
with the same noise, pairing and uniform times. The peer gets the better of its raw and averaged weights.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from peer import Peer, as_velocity

import imgflow
from imgflow import flow
from imgflow.config.recipes import parse_arguments
from imgflow.config.resolve import resolve
from imgflow.flow.grids import uniform
from imgflow.images.metrics.features import extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.model import from_uint8
from imgflow.images.task import ImageTask
from imgflow.runs.journal import read_log
from imgflow.runtime.console import quiet
from imgflow.runtime.ranks import alone

PEER_BATCH, PEER_WARMUP_SHARE = 128, 0.1


def held_out_batches(task):
    generator, rows = torch.Generator().manual_seed(0), task.rows.held_out[:512]
    data = from_uint8(torch.from_numpy(task.images.pixels[rows])).movedim(3, 1).repeat(2, 1, 1, 1)
    noise = flow.ExactOT(PEER_BATCH)(data, torch.randn(data.shape, generator=generator))
    parts = (part.to(task.ranks.device).split(32) for part in (data, noise, flow.Uniform()(len(data), generator)))
    return list(zip(*parts, strict=True))


@torch.no_grad()
def held_out_loss(velocity, batches):
    errors = [(velocity(flow.interpolate(x, e, t), t) - (e - x)).square().flatten(1).mean(1) for x, e, t in batches]
    return torch.cat(errors).mean().item()


@torch.no_grad()
def dinov2_distance(velocity, task, n):
    """Of `n` samples in 10 Euler steps, from the same noise for both sides."""
    if not n:
        return ""
    ranks, noise = task.ranks, task.model.noise(0, range(n)).to(task.ranks.device)
    scorer = Scorer(extractor("dinov2", None, task.data.size, ranks.device), Real(task.images, task.rows), n, ranks)
    return f", fd_dinov2 {scorer.score(flow.euler(velocity, x, uniform(10)) for x in noise.split(32))['fd_dinov2']:.0f}"


def kept(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def peer_losses(task, batches, args):
    pixels, device = np.array(task.images.pixels[task.rows.train]), task.ranks.device

    def steps_that_fit():
        peer = Peer(pixels, "unet_small", PEER_BATCH, device, dropout=0.0)
        peer.train(2)
        start = time.perf_counter()
        peer.train(10)
        return round(60 * args.minutes * 10 / (time.perf_counter() - start))

    def loss_at(lr):
        torch.manual_seed(0)
        np.random.seed(0)
        peer = Peer(pixels, "unet_small", PEER_BATCH, device, lr, PEER_WARMUP_SHARE * steps, dropout=0.0)
        peer.train(steps)
        torch.save(peer.network.state_dict(), args.out / f"peer-{steps}-{lr}.pt")
        return min(held_out_loss(as_velocity(network.eval()), batches) for network in (peer.network, peer.average))

    steps = kept(args.out / f"steps-{args.minutes:g}-{args.threads}.json", steps_that_fit)
    losses = {lr: kept(args.out / f"peer-{steps}-{lr}.json", lambda lr=lr: loss_at(lr)) for lr in args.rates}
    for lr, loss in losses.items():
        network = Peer(pixels, "unet_small", PEER_BATCH, device).network.eval()
        network.load_state_dict(torch.load(args.out / f"peer-{steps}-{lr}.pt"))
        distance = dinov2_distance(as_velocity(network), task, args.samples)
        print(f"peer at {lr}, {steps} steps in {args.minutes:g} minutes: {loss:.4f}{distance}", flush=True)
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--rates", type=float, nargs="*", default=[2e-4, 1e-3, 3e-3])
    parser.add_argument("--steps", type=int, nargs="*", default=[200, 600])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--samples", type=int, default=256, help="for the DINOv2 distance; 0 skips it")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    args = parser.parse_intermixed_args()
    torch.set_num_threads(args.threads)
    args.out.mkdir(parents=True, exist_ok=True)
    small = {"model": "unet_small", "model.dropout": 0, "train.batch_size": 16, "optimizer.warmup": 320}
    small |= {"eval.every": 0, "ema.others": []}
    settings = {"data.source": args.pictures} | small | parse_arguments(args.settings)
    task = ImageTask(resolve("cifar10_fast", settings), alone())
    batches = held_out_batches(task)
    targets = peer_losses(task, batches, args)
    for steps in args.steps:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder, quiet():
                run = imgflow.train("cifar10_fast", settings | {"train.steps": steps, "seed": seed, "run_dir": folder})
                seconds, velocity = read_log(run.path)[-1]["elapsed"], imgflow.load(run).velocity()
            loss, distance = held_out_loss(velocity, batches), dinov2_distance(velocity, task, args.samples)
            beaten = [lr for lr, target in targets.items() if loss <= target]
            print(
                f"imgflow, seed {seed}, {steps} steps: {loss:.4f}{distance}, in {seconds:.0f} s, "
                f"1/{60 * args.minutes / seconds:.1f} of the peer's time; reaches its loss at the rates {beaten}"
            )


if __name__ == "__main__":
    main()
