"""The pictures of `input=` and `mask=`, each at its own size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from imgflow.errors import UserError
from imgflow.images.data.decode import OWN_GRID, Preprocessing, decode, decode_all
from imgflow.images.data.levels import Levels, choose_levels
from imgflow.images.data.settings import ImageData
from imgflow.images.data.sources import find_pictures


def read_pictures(
    source: str, channels: int, sides: tuple[int, int] | None = None, levels: Levels | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Each as H x W x C, with its file's name or its number. With `sides`, it is cropped and scaled as in training."""
    listing, how = find_pictures(ImageData(source, splits="none")).open(), Preprocessing(sides)
    rows = np.arange(len(listing.train))
    for row, (name, payload) in enumerate(listing.train.read(rows)):
        (decoded,) = decode_all([payload], replace(how, levels=levels or how.levels))
        if isinstance(decoded, str):
            if decoded != OWN_GRID or len(rows) == 1:
                raise UserError(f"{name} in {source} can't be used: {decoded}.")
            continue
        if decoded.spread and not levels:  # the model knows no range, so these pictures get one as a data set does
            every = (decode_all([item.payload], how)[0] for item in listing.train.read(rows))
            levels = choose_levels([found.spread for found in every if not isinstance(found, str) and found.spread])
            decoded = decode(payload, replace(how, levels=levels))
        pixels = (
            np.asarray(Image.fromarray(decoded.pixels).convert("L"))[..., None] if channels == 1 else decoded.pixels
        )
        yield name if listing.named else f"{row:06d}", pixels
