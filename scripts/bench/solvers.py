"""Error against network calls on a pretrained DDPM: imgflow's solvers beside diffusers' schedulers.

usage: python scripts/bench/solvers.py TUNED_MODEL... [--n 16] [--seed 1000] [--plot solvers.png]

Each TUNED_MODEL is a folder from `imgflow tune`. The error is the RMS distance, in -1..1, from the picture that
diffusers' UniPC makes in many steps of the same noise. No fit has seen that noise, and no setting of a solver was
chosen on it. A few pictures carry much of the error, so the median picture's is given too. If the model clips its
predictions, so do the schedulers: all solve the same equation.
"""

import argparse
from pathlib import Path

import torch
from diffusers import DDPMPipeline, DPMSolverMultistepScheduler, UniPCMultistepScheduler
from matplotlib.figure import Figure

import imgflow
from imgflow.images.codecs import Pixels
from imgflow.images.metrics.features import extractor
from imgflow.images.output import write_grid

SCHEDULERS = {
    f"{name}{' Karras' * karras}": (kind, karras)
    for name, kind in (("UniPC", UniPCMultistepScheduler), ("DPM-Solver++", DPMSolverMultistepScheduler))
    for karras in (False, True)
}


@torch.no_grad()
def scheduled(pipeline, kind, karras, noise, steps):
    config = pipeline.scheduler.config
    # These schedulers have no `clip_sample`, but thresholding at their default of 1 is the same.
    scheduler = kind.from_config(config, use_karras_sigmas=karras, thresholding=config.clip_sample)
    scheduler.set_timesteps(steps)
    x = noise
    for t in scheduler.timesteps:
        x = scheduler.step(pipeline.unet(x, t).sample, t, x).prev_sample
    return Pixels().decode(x)


def sharpness(images):
    """The RMS difference of neighbouring pixels, which blur lowers."""
    x = Pixels().encode(images)
    return torch.cat([x.diff(dim=2).flatten(), x.diff(dim=3).flatten()]).square().mean().sqrt().item()


def plot(errors, path):
    axes = Figure(figsize=(6.4, 4), dpi=100, layout="constrained").subplots()
    for name, curve in errors.items():
        axes.plot(*zip(*sorted(curve.items()), strict=True), "o-" if "imgflow" in name else ".--", label=name)
    calls = sorted({steps for curve in errors.values() for steps in curve})
    axes.set(xscale="log", yscale="log", xlabel="network calls", ylabel="RMS error, in -1..1")
    axes.set_xticks(calls, map(str, calls))
    axes.set_xticks([], minor=True)
    axes.legend(fontsize=8, frameon=False)
    axes.figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tuned", nargs="+")
    parser.add_argument("--model", default="google/ddpm-cifar10-32")
    parser.add_argument("--n", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, nargs="+", default=[5, 10, 20])
    parser.add_argument("--exact-steps", type=int, default=80)
    parser.add_argument("--plot", default="solvers.png")
    parser.add_argument("--pictures", default="solver_samples.png")
    args = parser.parse_args()

    model, pipeline = imgflow.load(args.model, "cpu"), DDPMPipeline.from_pretrained(args.model)
    pipeline.unet.to(memory_format=torch.channels_last)
    noise = model.noise(args.seed, range(args.n))
    exact = scheduled(pipeline, *SCHEDULERS["UniPC Karras"], noise, args.exact_steps)
    dinov2 = extractor("dinov2", None, noise.shape[-1], torch.device("cpu"))
    features, errors = dinov2(exact), {}

    def measure(name, steps, images):
        squares = (Pixels().encode(images) - Pixels().encode(exact)).square().flatten(1).mean(1)
        errors.setdefault(name, {})[steps] = error = squares.mean().sqrt().item()
        distance = (dinov2(images) - features).norm(dim=1).mean()
        median, sharp = squares.sqrt().quantile(0.5), sharpness(images) / sharpness(exact)
        print(f"| {name} | {steps} | {error:.4f} | {median:.4f} | {distance:.2f} | {sharp:.3f} |", flush=True)
        return images

    print("| solver | calls | RMS error | median | DINOv2 distance | sharpness |\n|---|---|---|---|---|---|")
    for folder in args.tuned:
        tuned = imgflow.load(folder, "cpu")
        fitted = measure("imgflow fitted", tuned.sampling().steps, tuned.sample(noise=noise))
    write_grid(torch.cat([fitted, exact]), Path(args.pictures))
    for steps in args.steps:
        measure("imgflow multistep", steps, model.sample(noise=noise, steps=steps))
        for name, (kind, karras) in SCHEDULERS.items():
            measure(name, steps, scheduled(pipeline, kind, karras, noise, steps))
    plot(errors, args.plot)


if __name__ == "__main__":
    main()
