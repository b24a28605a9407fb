"""A study of many settings, against one process a run with torchcfm's pairing.

usage: python scripts/bench/study.py [--steps 500] [--peer-runs 4]

The study is Table 3 for one data set and two seeds: 32 runs. The peer trains the same network with the same losses,
and neither logs, saves nor scores. It runs `--peer-runs` of the settings, spread over the table, and its time is scaled
to all 32. It is timed one run at a time, and with one run on each core.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

RUNS = 32
PEER_SETTINGS = [(window, name) for name in ("field", "x0") for window in (1, 5, 2, 3)]


def peer_run(steps, window, parametrization):
    import torch
    from torchcfm.optimal_transport import OTPlanSampler

    from imgflow.flow import PARAMETRIZATIONS, Batch, Model, Timing, Unrolled
    from imgflow.points.model import Mlp, PointNetwork
    from imgflow.points.shapes import draw_shape

    network, objective, generator = PointNetwork(Mlp(), False), Unrolled(window=window), torch.Generator()
    model, sampler = Model(network, PARAMETRIZATIONS[parametrization]()), OTPlanSampler("exact")
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    for _ in range(steps):
        noise, data = sampler.sample_plan(*(draw_shape(name, 512, generator) for name in ("gaussian", "s_curve")))
        batch = Batch(data, noise, *objective.draw(data.shape, Timing(), generator))
        objective.loss(model, batch, model).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def timed(commands, at_once=1):
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if at_once > 1 else {})
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(
            pool.map(lambda command: subprocess.run([sys.executable, *command], check=True, env=environment), commands)
        )
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--peer-runs", type=int, default=4, choices=[2, 4, 8])
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return peer_run(args.steps, int(args.peer[0]), args.peer[1])

    with tempfile.TemporaryDirectory() as out:
        settings = ["data.source=s_curve", "seed=0,1", f"train.steps={args.steps}", "eval.every=0", f"out={out}"]
        ours = timed([["-m", "imgflow", "study", "table3", *settings]])
    print(f"imgflow study: {ours:.0f} s for {RUNS} runs of {args.steps} steps")
    peers = [[__file__, f"--steps={args.steps}", "--peer", str(w), name] for w, name in PEER_SETTINGS[: args.peer_runs]]
    for at_once in (1, os.cpu_count()):
        theirs = timed(peers, at_once) * RUNS / len(peers)
        print(f"peer, {at_once} at a time: {theirs:.0f} s, which is {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
