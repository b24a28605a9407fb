"""The pictures of `input=` and `mask=`, each at its own size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from imgflow.errors import UserError
from imgflow.images.data.decode import OWN_GRID, Preprocessing, decode_all
from imgflow.images.data.levels import Levels
from imgflow.images.data.settings import ImageData
from imgflow.images.data.sources import find_pictures


def read_pictures(
    source: str, channels: int, sides: tuple[int, int] | None = None, levels: Levels | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Each as H x W x C, with its file's name or its number. With `sides`, it is cropped and scaled as in training."""
    listing, how = find_pictures(ImageData(source, splits="none")).open(), Preprocessing(sides)
    how = replace(how, levels=levels) if levels else how
    for row, (name, payload) in enumerate(listing.train.read(np.arange(len(listing.train)))):
        (decoded,) = decode_all([payload], how)
        if not isinstance(decoded, str):
            grey = channels == 1 and Image.fromarray(decoded.pixels).convert("L")
            yield name if listing.named else f"{row:06d}", np.asarray(grey)[..., None] if grey else decoded.pixels
        elif decoded != OWN_GRID or len(listing.train) == 1:
            raise UserError(f"{name} in {source} can't be used: {decoded}.")
