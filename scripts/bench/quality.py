"""Time to the held-out loss of a tuned torchcfm, at equal batch size and precision, with small U-Nets of equal size.

usage: python scripts/bench/quality.py PICTURES [--steps 270] [--seeds 3 4] [key=value ...]

The peer starts at each of --rates. The worst run is dropped after an eighth of --peer-steps, and all but the best after
a third. It is judged by the best of several moving averages of its weights, and is charged only for the steps of its
winning run. This takes about 20 minutes of one core, and is kept in --out.

`recipe=cifar10_fast` then trains once for each of --steps and --seeds, since its learning rate falls at the end of a
run. Its time is the whole call of `imgflow.train`, with setting up and saving. The peer's pace is timed just before and
just after each call, so that a machine whose speed drifts slows both sides.

Both sides have OT pairing, flips, the field's squared error, fp32 and no dropout. The loss is on pictures that neither
trains on, with the same noise, pairing and uniform times.
"""

import argparse
import copy
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from peer import Peer, as_velocity

import imgflow
from imgflow import flow
from imgflow.api.tasks import resolve
from imgflow.config.recipes import parse_arguments
from imgflow.flow.solvers import uniform
from imgflow.images.codecs import Pixels
from imgflow.images.metrics.features import extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.task import ImageTask
from imgflow.runtime.console import quiet
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import alone

BATCH, PEER_WARMUP, PACE_STEPS = 16, 50, 15
HALF_LIVES = (0.01, 0.025, 0.05, 0.1)  # as shares of the steps so far
ROUNDS = ((1 / 8, 2), (1 / 3, 1), (1, 1))  # a share of the peer's steps, and how many runs are kept after it
SETTINGS = {
    "model": "unet_small",
    "model.dropout": 0,
    "train.batch_size": BATCH,
    "train.precision": "fp32",
    "train.validate_every": 0,
    "optimizer.warmup": 10 * BATCH,
    "eval.every": 0,
    "ema.others": [],
}


class Judge:
    def __init__(self, task, samples):
        self.task, self.samples = task, samples
        generator, rows = torch.Generator().manual_seed(0), task.rows.held_out[:512]
        data = Pixels().encode(torch.from_numpy(task.images.pixels[rows])).movedim(3, 1)
        noise = flow.ExactOT(BATCH)(data, torch.randn(data.shape, generator=generator))
        parts = data, noise, flow.Uniform()(len(data), generator)
        self.batches = list(zip(*(part.to(task.ranks.device).split(BATCH) for part in parts), strict=True))

    @torch.no_grad()
    def loss(self, velocity):
        errors = [(velocity(flow.interpolate(x, e, t), t) - (e - x)).square() for x, e, t in self.batches]
        return torch.cat(errors).mean().item()

    @torch.no_grad()
    def distance(self, velocity):
        """`fd_dinov2` of samples in 10 Euler steps, from the same noise for both sides."""
        if not self.samples:
            return float("nan")
        task, device = self.task, self.task.ranks.device
        features = extractor("dinov2", None, max(task.data.sides), device)
        scorer = Scorer(features, Real(task.images, task.rows), self.samples, task.ranks)
        noise = task.model.noise(0, range(self.samples)).to(device)
        samples = (Pixels().decode(flow.euler(velocity, x, uniform(10))) for x in noise.split(BATCH))
        return scorer.score(samples).scores()["fd_dinov2"]


class PeerRun:
    """The peer, with moving averages that suit a short run: its own, at 0.9999, is still the random start."""

    def __init__(self, peer):
        self.peer, self.step = peer, 0
        self.averages = {share: copy.deepcopy(peer.network).eval() for share in HALF_LIVES}

    def train_to(self, steps):
        while self.step < steps:
            self.peer.train(1)
            self.step += 1
            for share, average in self.averages.items():
                for old, new in zip(average.parameters(), self.peer.network.parameters(), strict=True):
                    old.data.lerp_(new.data, 1 - 0.5 ** (1 / (share * self.step)))


def new_peer(task, lr):
    torch.manual_seed(0)
    np.random.seed(0)
    pixels = np.array(task.images.pixels[task.rows.train])
    return Peer(pixels, "unet_small", BATCH, task.ranks.device, lr, PEER_WARMUP, dropout=0.0)


def tune_peer(judge, rates, steps):
    """Every loss that was measured, and the weights that had the lowest in the last round."""
    runs, trials = {lr: PeerRun(new_peer(judge.task, lr)) for lr in rates}, []
    for share, kept in ROUNDS:
        losses = {}
        for lr, run in runs.items():
            run.train_to(round(share * steps))
            losses[lr] = {name: judge.loss(as_velocity(average)) for name, average in run.averages.items()}
            trials.append({"lr": lr, "steps": run.step, "loss_by_half_life": losses[lr]})
            print(f"peer: {trials[-1]}", flush=True)
        runs = {lr: runs[lr] for lr in sorted(runs, key=lambda lr: min(losses[lr].values()))[:kept]}
    ((lr, run),) = runs.items()
    return trials, lr, run.averages[min(losses[lr], key=losses[lr].get)].state_dict()


def peer_result(judge, args):
    """The tuned peer's rate, loss and distance."""
    task = judge.task
    stem = args.out / f"peer-{fingerprint(task.images.digest(task.rows.held_out), args.rates, args.peer_steps)[:12]}"
    weights, scores = stem.with_suffix(".pt"), stem.with_suffix(f".{args.samples}.json")
    if not weights.exists():
        print(f"Tuning the peer, which will be kept in {weights}.", flush=True)
        torch.save(tune_peer(judge, args.rates, args.peer_steps), weights)
    if not scores.exists():
        trials, lr, state = torch.load(weights)
        network = new_peer(task, lr).network.eval()
        network.load_state_dict(state)
        loss, distance = judge.loss(as_velocity(network)), judge.distance(as_velocity(network))
        scores.write_text(json.dumps({"lr": lr, "loss": loss, "distance": distance, "trials": trials}, indent=1))
    return json.loads(scores.read_text())


def timed(work, *arguments):
    """The result, and the CPU and wall seconds that it took."""
    start = np.array([time.process_time(), time.perf_counter()])
    result = work(*arguments)
    return result, np.array([time.process_time(), time.perf_counter()]) - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--peer-steps", type=int, default=2000)
    parser.add_argument("--rates", type=float, nargs="+", default=[5e-4, 1e-3, 2e-3])
    parser.add_argument("--steps", type=int, nargs="*", default=[270])
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4], help="the defaults were chosen on seed 0")
    parser.add_argument("--samples", type=int, default=256, help="for the DINOv2 distance; 0 skips it")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    args = parser.parse_intermixed_args()
    torch.set_num_threads(args.threads)
    args.out.mkdir(parents=True, exist_ok=True)
    settings = {"data.source": args.pictures} | SETTINGS | parse_arguments(args.settings)
    judge = Judge(ImageTask(resolve("cifar10_fast", settings), alone()), args.samples)
    target = peer_result(judge, args)
    print(f"peer at {target['lr']}, {args.peer_steps} steps: {target['loss']:.4f}, fd_dinov2 {target['distance']:.0f}")

    peer = new_peer(judge.task, target["lr"])
    peer.train(2)
    for steps in args.steps:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder, quiet():
                own = settings | {"train.steps": steps, "seed": seed, "run_dir": folder}
                _, before = timed(peer.train, PACE_STEPS)
                run, ours = timed(imgflow.train, "cifar10_fast", own)
                _, after = timed(peer.train, PACE_STEPS)
                velocity = imgflow.load(run).velocity()
            loss, theirs = judge.loss(velocity), (before + after) / (2 * PACE_STEPS) * args.peer_steps
            clocks = zip(("CPU", "wall"), ours, theirs, strict=True)
            print(
                f"imgflow, seed {seed}, {steps} steps: {loss:.4f}, fd_dinov2 {judge.distance(velocity):.0f}; "
                f"{'reaches' if loss <= target['loss'] else 'MISSES'} the peer's loss; "
                + "; ".join(f"{clock} {a:.0f} s against {b:.0f} s, 1/{b / a:.1f}" for clock, a, b in clocks),
                flush=True,
            )


if __name__ == "__main__":
    main()
