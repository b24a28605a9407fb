"""Encoding and decoding through imgflow, beside the bare autoencoder at its best precision, layout and batch size.

usage: python scripts/bench/autoencoder.py [--vae stabilityai/sd-vae-ft-mse] [--size 128] [-n 16]

imgflow's encoding is the whole way from a data set into the cache, and its decoding ends in 8-bit pictures. The peak
memory is read after `n` pictures and after ten times as many. Then the two sides take turns, and the medians count.
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from copy import deepcopy
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from imgflow.images.codecs import Latents, Pixels
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData
from imgflow.images.latents import latents_of
from imgflow.images.networks.vae import Vae
from imgflow.models.codecs import Standardised
from imgflow.runtime.hardware import default_device, has_native_bf16
from imgflow.runtime.ranks import alone

DEVICE, TURNS = default_device(), 5
BATCHES = (32, 128) if DEVICE.type == "cuda" else (1, 4, 8)


def seconds(work):
    began = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


@torch.no_grad()
def bare(vae, method, shape):
    """Its fastest settings, and a function that gives their seconds a picture over `n` pictures."""
    found, dtypes = [], [torch.float32, *[torch.bfloat16] * has_native_bf16(DEVICE)]
    for dtype, layout in product(dtypes, (torch.contiguous_format, torch.channels_last)):
        call = getattr(torch.nn.Module.to(deepcopy(vae.module), DEVICE, dtype, memory_format=layout), method)
        for batch in BATCHES if dtype == dtypes[-1] else BATCHES[:1]:
            work = partial(call, torch.randn(batch, *shape).to(DEVICE, dtype, memory_format=layout))
            work()
            found.append((seconds(work) / batch, f"{dtype}, {layout}, batch {batch}", work, batch))
    _, settings, work, batch = min(found, key=lambda trial: trial[0])
    return settings, lambda n: statistics.mean(seconds(work) for _ in range(max(1, n // batch))) / batch


def ours(vae, folder, n, size):
    """Seconds a picture, to encode and to decode."""
    np.save(
        file := Path(tempfile.mkdtemp(dir=folder), "x.npy"),
        np.random.default_rng().integers(0, 256, (n, size, size, 3), np.uint8),
    )
    images, (channels, factor) = load_images(ImageData(str(file), size, vae="vae")), vae.layout
    encoding = seconds(lambda: latents_of(images, vae, alone(DEVICE), None))
    codec = Latents(vae, factor, Standardised([0.0] * channels, [1.0] * channels, "float32"))
    latents = torch.randn(n, channels, size // factor, size // factor, device=DEVICE)
    return encoding / n, seconds(lambda: Pixels().decode(codec.decode(latents))) / n


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vae", default="stabilityai/sd-vae-ft-mse")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("-n", type=int, default=16)
    args = parser.parse_args()
    vae = Vae.open(args.vae)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["IMGFLOW_CACHE"] = folder
        for n in (args.n, 10 * args.n):
            ours(vae, Path(folder), n, args.size)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"peak memory after {n} pictures: {peak:.0f} MB")
        shapes = (3, args.size, args.size), (vae.layout[0], *[args.size // vae.layout[1]] * 2)
        peers = {method: bare(vae, method, shape) for method, shape in zip(("encode", "decode"), shapes, strict=True)}
        turns = [
            [ours(vae, Path(folder), args.n, args.size), [timed(args.n) for _, timed in peers.values()]]
            for _ in range(TURNS)
        ]
    for (method, (settings, _)), own, theirs in zip(peers.items(), *np.median(turns, 0), strict=True):
        print(f"{method}: imgflow {own:.3f} s, bare {theirs:.3f} s ({settings})")


if __name__ == "__main__":
    main()
