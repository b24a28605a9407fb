"""The text paper's formulation with length buckets, against the same network padded to the paper's fixed length.

usage: python scripts/bench/text.py PAIRS [--steps 12] [--sentences 256] [key=value ...]

Both sides are `recipe=qqp` with the same weights, pairs and code, and take turns. Only `data.buckets` differs. The
batches are evenly spaced through the pairs in order of length, so that a few steps stand for an epoch.
"""

import argparse
import time

import numpy as np
import torch

from imgflow.api.tasks import resolve
from imgflow.config.recipes import parse_arguments
from imgflow.runtime.ranks import alone
from imgflow.text.metrics.scoring import spread
from imgflow.text.task import TextTask
from imgflow.training.batches import Batches
from imgflow.training.learner import Learner


def side(settings, buckets, steps):
    torch.manual_seed(0)
    config, ranks = resolve("qqp", settings | {"data.buckets": buckets}), alone()
    task = TextTask(config, ranks)
    by_length = np.argsort(task.train.lengths, kind="stable")
    task.train.batch = lambda index, size, _: by_length[int((index + 0.5) / steps * len(by_length)) :][:size].tolist()
    return task, Learner(config, task.model, ranks), Batches(task, config, ranks, "train")


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--sentences", type=int, default=256)
    args = parser.parse_intermixed_args()
    settings = {"data.source": args.pairs, "train.batch_size": 32} | parse_arguments(args.settings)
    sides = [side(settings, buckets, args.steps) for buckets in (True, False)]

    def step(parts, index):
        parts[1].step(index + 1, None, parts[2](index)).grad_norm.item()

    step(sides[0], 0)
    training = np.sum([[seconds(step, parts, index) for parts in sides] for index in range(args.steps)], 0)
    sources = [pair.source for pair in spread(sides[0][0].corpus.splits["valid"], args.sentences)]
    generation = np.array([seconds(task.model.sample, sources) for task, _, _ in sides])
    pairs = args.steps * sides[0][1].config.train.batch_size
    for name, count, (ours, fixed) in (("training", pairs, training), ("generation", len(sources), generation)):
        print(f"{name}: {count / ours:.2f} a second with buckets, {count / fixed:.2f} padded: {fixed / ours:.2f}x")


if __name__ == "__main__":
    main()
