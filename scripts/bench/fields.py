"""`recipe=fields` on Gaussian random fields of 24x40, with 4 correlated channels in units from 1e-3 to 1e5.

usage: python scripts/bench/fields.py FOLDER [--seed 0] [key=value ...]

The samples are compared with fresh fields, by statistics that are computed here and not by imgflow. White noise with
the right means, spreads and correlations stands beside them, and so do further fresh fields.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import imgflow
from imgflow.config.recipes import parse_arguments

SIDES, UNITS, OFFSETS = (24, 40), np.array([1e-3, 1.0, 1e2, 1e5]), np.array([5.0, 0.0, -3.0, 1.0])
RADII = np.hypot(np.fft.fftfreq(SIDES[0])[:, None], np.fft.fftfreq(SIDES[1]))
RINGS = np.round(RADII * min(SIDES)).astype(int)


def random_fields(n, seed, rng, slope=3.0):
    """The power falls with the cube of the frequency. `seed` chooses how the channels are mixed."""
    amplitude = (RADII**2 + 0.05**2) ** (-slope / 4)
    waves = np.fft.fft2(rng.standard_normal((n, 4, *SIDES))) * amplitude / np.sqrt(np.mean(amplitude**2))
    mixing = np.eye(4) + 0.6 * np.random.default_rng(seed).standard_normal((4, 4))
    mixed = np.einsum("ij,njhw->nhwi", mixing / np.linalg.norm(mixing, axis=1, keepdims=True), np.fft.ifft2(waves).real)
    return ((mixed + OFFSETS) * UNITS).astype(np.float32)


def errors(fields, real):
    """The worst channel, pair of channels, and ring of the spectrum."""
    ours, theirs = (
        (x.astype(float) - real.mean((0, 1, 2), float)) / real.std((0, 1, 2), float) for x in (fields, real)
    )

    def spectrum(x):
        power = np.square(np.abs(np.fft.fft2(x, axes=(1, 2)))).mean(0)
        return np.array([power[ring == RINGS].mean(0) for ring in range(1, RINGS.max() + 1)])

    gaps = {
        "mean": ours.mean((0, 1, 2)),
        "spread": ours.std((0, 1, 2)) - 1,
        "correlation": np.corrcoef(ours.reshape(-1, 4).T) - np.corrcoef(theirs.reshape(-1, 4).T),
        "spectrum": spectrum(ours) / spectrum(theirs) - 1,
    }
    return ", ".join(f"{name} {np.abs(gap).max():.3f}" for name, gap in gaps.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", type=int, default=1024)
    args = parser.parse_intermixed_args()
    rng, began = np.random.default_rng(args.seed), time.monotonic()
    args.folder.mkdir(parents=True, exist_ok=True)
    np.save(args.folder / "fields.npy", random_fields(4000, args.seed, rng))
    settings = {"data.source": args.folder / "fields.npy", "run_dir": args.folder / "run", "seed": args.seed}
    run = imgflow.train("fields", settings | {"train.minutes": 10} | parse_arguments(args.settings))
    print(f"trained and scored in {time.monotonic() - began:.0f} s")
    real, samples = random_fields(8000, args.seed, rng), imgflow.load(run).sample(args.n, seed=1).movedim(1, 3).numpy()
    print(f"imgflow ({samples.dtype}): {errors(samples, real)}")
    print(f"fresh fields: {errors(random_fields(args.n, args.seed, rng), real)}")
    print(f"white noise: {errors(random_fields(args.n, args.seed, rng, slope=0), real)}")


if __name__ == "__main__":
    main()
