"""What a frozen network makes of every picture: computed once, in shards over all processes, and cached."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imgflow.errors import UserError
from imgflow.images.data.dataset import ImageSet
from imgflow.models.codecs import Standardised
from imgflow.runtime.cache import cache_root, cached, evict, is_cached
from imgflow.runtime.console import Progress, duration, say, size_of
from imgflow.runtime.files import fingerprint, free_bytes, read_json, write_json
from imgflow.runtime.ranks import Ranks

SHARD_PIXELS = {"cpu": 2**19, "cuda": 2**26}  # some seconds of work, which is the most that a kill loses


class Encoded(NamedTuple):
    values: np.ndarray  # float16, N x h x w x C. A mirror image follows its picture, as further channels
    standard: Standardised  # of one picture's channels


def encoded(images: ImageSet, label: str, identity: str, network: Callable[[Tensor], Tensor], ranks: Ranks) -> Encoded:
    """`network` takes uint8 N x C x H x W, and gives maps. Every process calls this."""
    mirrored, count = images.data.augment == "flip", len(images.pixels)
    key = fingerprint(identity, images.audit.content, images.digest(np.arange(images.audit.train, count)), mirrored)
    size = math.ceil(SHARD_PIXELS[ranks.device.type] / math.prod(images.shape[1:]))
    starts = range(0, count, size)

    def shard_key(start: int) -> str:
        return f"{key}-{size}-{start}"

    def shard(start: int) -> Path:
        def build(folder: Path) -> None:
            pixels = torch.from_numpy(np.array(images.pixels[start : start + size])).movedim(3, 1).to(ranks.device)
            views = [network(view) for view in [pixels, *[pixels.flip(3)] * mirrored]]
            np.save(folder / "values.npy", torch.cat(views, 1).movedim(1, 3).half().cpu().numpy())

        return cached("shards", shard_key(start), build) / "values.npy"

    def join(folder: Path) -> None:
        shape = np.load(shard(0)).shape[1:]
        with (folder / "values.f16").open("wb") as file:

            def written(start: int) -> np.ndarray:
                file.write((values := np.load(shard(start))).tobytes())
                return np.asarray(values[..., : shape[2] // (1 + mirrored)])

            standard = Standardised.of(map(written, starts), "float32")
        write_json(folder / "layout.json", {"shape": shape, "standard": asdict(standard)})

    def forecast() -> str:
        """From one shard. Until the shards are joined, the cache holds everything twice."""
        missing = [start for start in starts if not is_cached("shards", shard_key(start))]
        began, each = time.monotonic(), np.load(shard((missing or [0])[0]))[0].nbytes
        seconds, free = (time.monotonic() - began) * len(missing) / ranks.count, free_bytes(cache_root())
        if (needed := each * (count + size * len(missing[1:]))) > free:
            raise UserError(
                f"The {label} of {count:,} pictures need {size_of(needed)} in {cache_root()}, where {size_of(free)} "
                "are free. Make room, or set IMGFLOW_CACHE to a folder on another disk."
            )
        return f"cache     {label} of {count:,} pictures: {size_of(each * count)}, in about {duration(seconds)}"

    if ranks.any([not is_cached("encoded", key)])[0]:
        mine = starts[ranks.index :: ranks.count]
        ranks.on_main(lambda: say(forecast()))
        with Progress(label, sum(min(size, count - start) for start in mine), "picture") as progress:
            for start in mine:
                shard(start)
                progress.advance(min(size, count - start))
        ranks.any([False])  # waits for the others' shards
    folder = cached("encoded", key, join)
    for start in starts[ranks.index :: ranks.count]:
        evict("shards", shard_key(start))
    layout = read_json(folder / "layout.json")
    values = np.memmap(folder / "values.f16", np.float16, "r", shape=(count, *layout["shape"]))
    return Encoded(values, Standardised(**layout["standard"]))
