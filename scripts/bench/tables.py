"""Checks `recipe=points`, under its defaults, against tables whose truth is known, and times it.

    python scripts/bench/tables.py posterior OUT [--seed 1] [--noise 0.5] [--naive]
    python scripts/bench/tables.py likelihood OUT [--seed 1] [--dimensions 5]
    python scripts/bench/tables.py timing OUT

Each prints one JSON object. Any further key=value is a setting of the training run.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import imgflow
from imgflow.config.recipes import parse_arguments
from imgflow.models.conditions import Numbers
from imgflow.sources.numbers import read_numbers

ROWS, UNSEEN, DRAWS, DIMENSIONS = 20_000, 20, 10_000, 5


def write(path, names, values):
    np.savetxt(path, values, "%.8g", ",", header=",".join(names), comments="")
    return str(path)


def train(table, run, args, **settings):
    began = time.process_time()
    run = imgflow.train(
        "points", {"data.source": table, "run_dir": str(run), "seed": args.seed} | settings | args.settings
    )
    return imgflow.load(run), round(time.process_time() - began)


def command(*words):
    """What it printed, and its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.check_output([sys.executable, "-m", "imgflow", *map(str, words)])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return printed, round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1)


def posterior(args):
    """x ~ N(0, I) and y = A x + noise. Errors are in exact spreads, over unseen observations and coordinates."""
    rng = np.random.default_rng(args.seed)
    forward = rng.normal(size=(DIMENSIONS, DIMENSIONS)) / DIMENSIONS**0.5
    x = rng.normal(size=(ROWS + UNSEEN, DIMENSIONS))
    y = x @ forward.T + args.noise * rng.normal(size=x.shape)
    covariance = np.linalg.inv(np.eye(DIMENSIONS) + forward.T @ forward / args.noise**2)
    mean, spread = y[ROWS:] @ forward @ covariance / args.noise**2, np.sqrt(covariance.diagonal())

    def errors(samples):
        gaps = {"mean": (samples.mean(1) - mean) / spread, "spread": samples.std(1, ddof=1) / spread - 1}
        return {
            name: {
                "rms": np.sqrt(np.mean(gap**2)),
                "worst": np.abs(gap).max(),
                "within_10%": np.mean(np.abs(gap) < 0.1),
            }
            for name, gap in gaps.items()
        }

    xs, ys = ([f"{letter}{i}" for i in range(DIMENSIONS)] for letter in "xy")
    table = write(args.out / "inverse.csv", xs + ys, np.hstack([x, y])[:ROWS])

    def trained(name, **settings):
        model, seconds = train(
            table, args.out / name, args, condition="values", **{"condition.columns": ys}, **settings
        )
        samples = model.sample(DRAWS, input=y[ROWS:]).numpy().reshape(UNSEEN, DRAWS, -1)
        return errors(samples) | {"training_cpu_seconds": seconds}

    normal = rng.normal(size=(UNSEEN, DRAWS, DIMENSIONS))
    found = {"exact": errors(mean[:, None] + normal @ np.linalg.cholesky(covariance).T), "prior": errors(normal)}
    found["defaults"] = trained("defaults")
    if args.naive:
        found["ot"] = trained("ot", coupling="ot")
        with mock.patch.object(Numbers, "pairing_classes", return_value=None):
            found["ot_across_conditions"] = trained("naive", coupling="ot")
    return found


def likelihood(args):
    """Four Gaussians of random means and covariances, with columns in units from 0.01 to 1000."""
    rng, d = np.random.default_rng(args.seed), args.dimensions
    units, weights = np.geomspace(0.01, 1000, d), rng.dirichlet([5] * 4)
    means, roots = 2 * rng.normal(size=(4, d)), 0.6 * rng.normal(size=(4, d, d)) / d**0.5
    parts = [multivariate_normal(m, r @ r.T + 0.1 * np.eye(d)) for m, r in zip(means, roots, strict=True)]
    count = ROWS + DRAWS
    x = np.stack([p.rvs(count, rng).reshape(count, d) for p in parts])[rng.choice(4, count, p=weights), range(count)]
    log_prob = logsumexp([np.log(w) + p.logpdf(x[ROWS:]) for w, p in zip(weights, parts, strict=True)], 0)
    names, run = [f"c{i}" for i in range(d)], args.out / "mixture"
    _, seconds = train(write(args.out / "mixture.csv", names, x[:ROWS] * units), run, args)
    unseen = write(args.out / "unseen.csv", names, x[ROWS:] * units)
    found = json.loads(command("eval", run, f"reference={unseen}", "metrics=nll")[0])
    truth = -log_prob.mean() / d + np.log(units).mean()
    excess = {f"{name}_over_truth": found[name] - truth for name in ("nll", "nll_gaussian")}
    return {"truth": truth, "nll": found["nll"], **excess, "training_cpu_seconds": seconds}


def timing(args):
    """CPU seconds by the number of rows, of 8 columns. Those of a command include starting Python."""
    rng, names, found = np.random.default_rng(args.seed), list("abcdefgh"), {}
    for rows in (100_000, 1_000_000):
        clean = Path(write(args.out / f"{rows}.csv", names, values := rng.normal(size=(rows, len(names)))))
        (german := args.out / "german.csv").write_text(clean.read_text().translate(str.maketrans(",.", ";,")))
        np.save(array := args.out / "array.npy", values)
        for name, path in {"CSV": clean, "CSV with decimal commas": german, "npy": array}.items():
            began = time.process_time()
            read_numbers(path)
            found.setdefault(f"read {name}", {})[rows] = round(time.process_time() - began, 2)
        seconds = command("prepare", "recipe=points", f"data.source={clean}", f"out={args.out}/preview.png")[1]
        found.setdefault("prepare", {})[rows] = seconds
    train(str(clean), run := args.out / "run", args, **{"train.steps": 100, "eval.every": 0})
    for rows in (1000, 10_000):
        table = write(args.out / "reference.csv", names, values[:rows])
        for name, words in {
            "sample": ("sample", run, f"n={rows}", f"out={args.out}/samples.csv"),
            "eval MODEL": ("eval", run, f"reference={table}"),
            "eval SAMPLES": ("eval", args.out / "samples.csv", f"reference={table}"),
            "eval nll": ("eval", run, f"reference={table}", "metrics=nll"),
        }.items():
            found.setdefault(name, {})[rows] = command(*words)[1]
    return found


if __name__ == "__main__":
    checks = {check.__name__: check for check in (posterior, likelihood, timing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("out", type=Path, help="a new folder for the tables and runs")
    parser.add_argument("--seed", type=int, default=1, help="of the problem and of the run")
    parser.add_argument("--dimensions", type=int, default=DIMENSIONS, help="of the mixture")
    parser.add_argument("--noise", type=float, default=0.5, help="of the observations")
    parser.add_argument("--naive", action="store_true", help="also train with OT, within and across conditions")
    arguments, rest = parser.parse_known_args()
    arguments.settings = parse_arguments(rest)
    arguments.out.mkdir(parents=True)
    print(
        json.dumps(json.loads(json.dumps(checks[arguments.check](arguments)), parse_float=lambda x: round(float(x), 4)))
    )
