"""Images as files."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from PIL import Image, PngImagePlugin
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.options import Outputs
from imgflow.runtime.console import Progress
from imgflow.runtime.files import SIGNATURE, new_file
from imgflow.runtime.ranks import Ranks

SMALLEST_SHOWN = 32  # a grid enlarges tinier pictures
BORDER = 128
Writer = Callable[[Tensor, Path], object]


def channels_last(images: Tensor) -> np.ndarray:
    return rearrange(images, "n c h w -> n h w c").numpy()


def picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def write_grid(images: Tensor, path: Path, columns: int | None = None) -> Path:
    zoom = math.ceil(SMALLEST_SHOWN / images.shape[-1])
    tiles = torch.nn.functional.pad(images.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3), [1] * 4, value=BORDER)
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    tiles = torch.cat([tiles, tiles.new_full((-len(tiles) % columns, *tiles.shape[1:]), BORDER)])
    (signed := PngImagePlugin.PngInfo()).add_text(*SIGNATURE)
    with new_file(path) as partial:
        picture(rearrange(tiles, "(y x) c h w -> (y h) (x w) c", x=columns).numpy()).save(partial, pnginfo=signed)
    return path


def write_array(images: Tensor, path: Path) -> Path:
    with new_file(path) as partial, partial.open("wb") as file:
        np.savez(file, channels_last(images))
    return path


def write_picture(image: Tensor, path: Path) -> None:
    picture(channels_last(image[None])[0]).save(path)


def deliver(
    outputs: Outputs,
    sampling: Sampling,
    out: Path,
    ranks: Ranks,
    writers: Mapping[str, Writer],
    one: tuple[str, Writer],
) -> None:
    """Makes the outputs in all processes. They go to a file of `writers`, or to a folder with `one` file for each."""
    write, rows, kept = writers.get(out.suffix.lower()), ranks.share(len(outputs.names)), []
    if write and outputs.sizes > 1:
        raise UserError(f"The outputs have {outputs.sizes} sizes, so they don't fit into {out}. Name a folder.")
    with Progress("sampling", len(rows), "sample") as progress:
        for batch in outputs.make(rows, sampling):
            if write:
                kept.append(batch)
            for number, output in enumerate([] if write else batch, rows.start + progress.done):
                (path := out / f"{outputs.names[number]}{one[0]}").parent.mkdir(parents=True, exist_ok=True)
                one[1](output, path)
            progress.advance(len(batch))
    shares = ranks.gather(kept)
    if write:
        ranks.on_main(lambda: write(torch.cat([part for share in shares for part in share]), out))
