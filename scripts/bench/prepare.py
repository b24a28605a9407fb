"""Preparing CelebA-sized JPEGs, against decoding them on all cores and doing nothing else.

usage: python scripts/bench/prepare.py [--counts 20000 200000]

The files are links to 1,000 generated pictures of CelebA's size, and about its 7 kB each.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def write_files(folder, count):
    rng = np.random.default_rng(0)
    for i in range(count):
        if i < 1000:
            coarse = Image.fromarray(rng.integers(0, 256, (14, 12, 3), np.uint8))
            coarse.resize((178, 218), Image.Resampling.BICUBIC).save(folder / f"face{i}.jpg")
        else:
            os.link(folder / f"face{i % 1000}.jpg", folder / f"face{i}.jpg")


def decode(path):
    with Image.open(path) as image:
        image.load()


def decode_and_scale(path):
    with Image.open(path) as image:
        image.crop((19, 39, 159, 179)).resize((64, 64), Image.Resampling.BICUBIC)


def on_all_cores(work, folder):
    start = time.perf_counter()
    with multiprocessing.Pool() as pool:
        pool.map(work, [entry.path for entry in os.scandir(folder)], 256)
    return time.perf_counter() - start


def prepare(folder, cache):
    import resource

    from imgflow.images.data.dataset import load_images
    from imgflow.images.data.settings import ImageData
    from imgflow.runtime.console import quiet

    os.environ["IMGFLOW_CACHE"] = str(cache)
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with quiet():
        load_images(ImageData(str(folder), 64, crop="celeba140"))
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"  imgflow: {time.perf_counter() - start:.1f} s, and {grown:.0f} MiB beyond its imports")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as pictures, tempfile.TemporaryDirectory() as cache:
            write_files(folder := Path(pictures), count)
            alone, scaled = (on_all_cores(work, folder) for work in (decode, decode_and_scale))
            print(f"{count:,} files: decoding {alone:.1f} s, with cropping and scaling {scaled:.1f} s", flush=True)
            process = multiprocessing.Process(target=prepare, args=(folder, cache))
            process.start()
            process.join()
