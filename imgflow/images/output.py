"""Images as files."""

import math
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from PIL import Image, PngImagePlugin
from torch import Tensor

from imgflow.runtime.files import SIGNATURE, new_file

SMALLEST_SHOWN = 32  # a grid enlarges tinier pictures
BORDER = 128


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


def write_numbered(images: Tensor, first: int, folder: Path) -> None:
    for number, pixels in enumerate(channels_last(images), first):
        picture(pixels).save(folder / f"{number:06d}.png")
