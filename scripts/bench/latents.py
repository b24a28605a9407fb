"""A run on photographs at 128x128, scored against unseen ones in ResNet-50's features.

usage: python scripts/bench/latents.py PHOTOS FOLDER latent|images NAME [-n 256] [key=value ...]

The test pictures are taken out, with their near duplicates, before a run sees the data. Runs that share a FOLDER share
that split and the cache. The default U-Net would take only a few dozen steps, so `images` gets a small one.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import imgflow
from imgflow.cli.main import main as command
from imgflow.config.recipes import parse_arguments
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData

SIZE, UNSEEN = 128, 500
SHARED = {"data.size": SIZE, "train.minutes": 30, "train.diagnose_every": 0, "eval.every": 0}
SMALL = {"model": "unet_small", "model.dropout": 0, "data.augment": "flip", "train.batch_size": 4, "ema.others": []}
OWN = {"latent": {}, "images": SMALL | {"optimizer.warmup": 400}}


def split(photos, folder):
    images = load_images(ImageData(photos, SIZE, splits="none"))
    unseen = np.random.default_rng(0).permutation(len(images.pixels))[:UNSEEN]
    folder.mkdir(parents=True)
    np.save(folder / "unseen.npy", images.pixels[unseen])
    np.save(folder / "train.npy", images.pixels[~np.isin(images.groups, images.groups[unseen])])


def distance(scored, folder, n, name):
    out = folder / f"{name}.json"
    arguments = [f"reference={folder / 'unseen.npy'}", "features=resnet", f"n={n}", f"out={out}"]
    assert command(["eval", str(scored), *arguments]) == 0
    return json.loads(out.read_text())["fd_resnet"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipe", choices=OWN)
    parser.add_argument("name")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("-n", type=int, default=256)
    args = parser.parse_intermixed_args()
    folder = args.folder
    if not folder.exists():
        split(args.photos, folder)
        print(f"training pictures: fd_resnet {distance(folder / 'train.npy', folder, args.n, 'real'):.2f}")
    settings = SHARED | OWN[args.recipe] | {"data.source": folder / "train.npy", "run_dir": folder / args.name}
    settings |= parse_arguments(args.settings)
    began = time.monotonic()
    assert command(["prepare", f"recipe={args.recipe}", *(f"{key}={value}" for key, value in settings.items())]) == 0
    prepared = time.monotonic()
    run = imgflow.train(args.recipe, settings)
    print(f"prepared in {prepared - began:.0f} s, and trained in {time.monotonic() - prepared:.0f} s")
    print(f"{args.name}: fd_resnet {distance(run.path, folder, args.n, args.name):.2f}")
    assert command(["sample", str(run), "n=16", f"out={folder / args.name}.png"]) == 0


if __name__ == "__main__":
    main()
