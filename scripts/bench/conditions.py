"""Upscaling and inpainting of unseen photographs at 64x64, through files and the command line's own code.

usage: python scripts/bench/conditions.py PHOTOS FOLDER upscale|inpaint [-n 128] [key=value ...]

The test pictures are taken out, with their near duplicates, before the run sees the data. So they neither train nor
choose `best/`. Pillow shrinks them, and makes the bicubic answer.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import imgflow
from imgflow.cli.main import main as command
from imgflow.config.recipes import parse_arguments
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData

SIZE, FACTOR, DRAWS = 64, 4, 8
SMALL = {"model": "unet_small", "model.dropout": 0, "data.augment": "flip", "train.batch_size": 8, "ema.others": []}
SMALL |= {"optimizer.warmup": 400, "train.minutes": 12, "train.diagnose_every": 0, "eval.every": 0}


def resized(pictures, side):
    return np.stack([Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC) for x in pictures])


def fidelity(answers, truths):
    pairs = list(zip(truths.astype(float), answers.astype(float), strict=True))
    psnr = np.mean([peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs])
    ssim = np.mean([structural_similarity(*pair, data_range=255, channel_axis=2) for pair in pairs])
    return f"{psnr:.2f} dB, SSIM {ssim:.3f}"


def distance(pictures, folder):
    """From other real pictures than the right answers."""
    np.save(folder / "scored.npy", pictures)
    arguments = [f"reference={folder / 'train.npy'}", "features=dinov2", f"out={folder / 'score.json'}"]
    assert command(["eval", str(folder / "scored.npy"), *arguments]) == 0
    return json.loads((folder / "score.json").read_text())["fd_dinov2"]


def sampled(run, folder, inputs, *arguments):
    np.save(folder / "inputs.npy", inputs)
    assert (
        command(["sample", str(run), f"input={folder / 'inputs.npy'}", f"out={folder / 'made.npz'}", *arguments]) == 0
    )
    return np.load(folder / "made.npz")["arr_0"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("folder", type=Path)
    parser.add_argument("condition", choices=["upscale", "inpaint"])
    parser.add_argument("settings", nargs="*")
    parser.add_argument("-n", type=int, default=128)
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_intermixed_args()
    folder, images = args.folder, load_images(ImageData(args.photos, SIZE, splits="none"))
    folder.mkdir(parents=True, exist_ok=True)
    unseen = np.random.default_rng(0).permutation(len(images.pixels))[: args.n]
    truths, steps = np.array(images.pixels[unseen]), f"steps={args.steps}"
    np.save(folder / "train.npy", images.pixels[~np.isin(images.groups, images.groups[unseen])])
    (folder / "unseen.json").write_text(json.dumps(images.names and [images.names[row] for row in unseen]))

    settings = {"data.source": folder / "train.npy", "condition": args.condition, "run_dir": folder / args.condition}
    began = time.monotonic()
    run = imgflow.train("images", SMALL | settings | parse_arguments(args.settings))
    print(f"trained in {time.monotonic() - began:.0f} s")
    if args.condition == "upscale":
        small = resized(truths, SIZE // FACTOR)
        draws = sampled(run, folder, small, steps, f"n={DRAWS}").reshape(args.n, DRAWS, SIZE, SIZE, 3)
        answers = {"bicubic": resized(small, SIZE), "one sample": draws[:, 0]}
        print(f"mean of {DRAWS} samples: {fidelity(draws.mean(1).round(), truths)}")
    else:
        holes = np.zeros((SIZE, SIZE), bool)
        holes[SIZE // 4 : -SIZE // 4, SIZE // 4 : -SIZE // 4] = True
        Image.fromarray(holes).save(folder / "mask.png")
        filled = truths.copy()
        filled[:, holes] = truths[:, ~holes].mean(1, keepdims=True).round()
        answers = {
            "mean colour": filled,
            "one sample": sampled(run, folder, filled, steps, f"mask={folder / 'mask.png'}"),
        }
        print(f"known pixels that changed: {(answers['one sample'] != truths)[:, ~holes].sum()}")
    lines = [f"{name}: {fidelity(x, truths)}, fd_dinov2 {distance(x, folder):.0f}" for name, x in answers.items()]
    print(*lines, f"the right answers: fd_dinov2 {distance(truths, folder):.0f}", sep="\n")
    np.save(folder / f"{args.condition}.npy", np.stack([*answers.values(), truths]))


if __name__ == "__main__":
    main()
