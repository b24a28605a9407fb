"""One picture, as people save it, to uint8 pixels. Worker processes import this, so it avoids torch."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from imgflow.errors import first_line
from imgflow.images.data.levels import Levels, Spread, to_eight_bits
from imgflow.runtime.files import SIGNATURE

Payload = str | bytes | np.ndarray | Exception  # a path, content, pixels, or why the content could not be fetched

OWN_GRID = "it is a grid that imgflow drew"
MAX_PIXELS = 150_000_000
CELEBA_SIZE = (178, 218)
CELEBA_CROPS = {"celeba140": (19, 39, 140), "celeba148": (15, 40, 148), "celeba128": (25, 57, 128)}  # left, top, side
# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "TGA")
# What undoes each of EXIF's orientations.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's default of 1 MiB refuses pictures with a printer's colour profile, or an editor's history.
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20


@dataclass(frozen=True)
class Preprocessing:
    sides: tuple[int, int] | None  # height and width. None keeps the picture's own
    crop: str = "center"
    levels: Levels = (0.0, 65535.0)  # black and white, in pictures of more than 8 bits


class Decoded(NamedTuple):
    pixels: np.ndarray  # H x W x 3
    original: tuple[int, int]
    spread: Spread | None  # of a picture of more than 8 bits
    aspect: float  # width over height, upright and before the crop


def decode_all(payloads: list[Payload], how: Preprocessing) -> list[Decoded | str]:
    """Each picture, or what is wrong with it."""
    results: list[Decoded | str] = []
    with warnings.catch_warnings(action="ignore"):
        for payload in payloads:
            try:
                results.append(decode(payload, how))
            except UnidentifiedImageError:
                results.append("not a picture in a known format, such as JPEG, PNG, WebP or TIFF")
            except Image.DecompressionBombError:
                results.append(f"over the limit of {MAX_PIXELS:,} pixels")
            except Exception as error:  # damaged files raise errors of nearly every kind
                results.append(first_line(error))
    return results


def decode(payload: Payload, how: Preprocessing) -> Decoded:
    if isinstance(payload, Exception):
        raise payload
    if isinstance(payload, np.ndarray):
        if payload.shape[0] * payload.shape[1] > MAX_PIXELS:
            raise Image.DecompressionBombError
        return _prepare(Image.fromarray(payload), how)
    with Image.open(io.BytesIO(payload) if isinstance(payload, bytes) else payload, formats=FORMATS) as image:
        if SIGNATURE in image.info.items():
            raise ValueError(OWN_GRID)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # A phone's JPEG may carry a depth map or a preview as a second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it has several pages or frames: save each as a file of its own")
        # Of 16-bit colour, Pillow reads only the high byte, which holds 4 of a scientific camera's 12 bits.
        if image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in str(image.tile):
            return _prepare_deep_colour(
                image, payload if isinstance(payload, bytes) else Path(payload).read_bytes(), how
            )
        return _prepare(image, how)


def _prepare_deep_colour(image: Image.Image, content: bytes, how: Preprocessing) -> Decoded:
    import imagecodecs

    values = imagecodecs.png_decode(content) if image.format == "PNG" else imagecodecs.tiff_decode(content)
    assert isinstance(values, np.ndarray)
    if values.shape[2] > 4:
        values = values.transpose(1, 2, 0)
    colour, alpha = np.split(values, [1 if values.shape[2] < 3 else 3], 2)
    pixels, spread = to_eight_bits(colour, how.levels)
    bands = [pixels, (alpha >> 8).astype(np.uint8)] if image.has_transparency_data else [pixels]
    shallow = Image.fromarray(np.concatenate(bands, 2))
    shallow.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return _prepare(shallow, how)._replace(spread=spread)


def _prepare(image: Image.Image, how: Preprocessing) -> Decoded:
    original = image.size
    if how.crop == "center" and how.sides:
        image.draft(None, (4 * max(how.sides),) * 2)  # a large JPEG decodes much faster at a reduced scale
    image = _upright(image)
    spread = None
    if image.mode[0] in "IF":
        grey, spread = to_eight_bits(values := np.asarray(image), how.levels)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    part = image.crop(_box(image.size, how))
    part = part if part.mode == "RGB" else part.convert("RGB")
    if how.sides:
        part = part.resize(how.sides[::-1], Image.Resampling.BICUBIC)
    return Decoded(np.asarray(part), original, spread, image.width / image.height)


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other EXIF entries, and fails on those that viewers pass over."""
    image.load()  # Pillow turns a TIFF as it loads it
    turn = TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows a picture with damaged EXIF as it is stored
        return 1


def _box(size: tuple[int, int], how: Preprocessing) -> tuple[int, int, int, int]:
    if how.crop == "center":
        shape = how.sides[::-1] if how.sides else size
        width, height = (max(1, round(side * min(size[0] / shape[0], size[1] / shape[1]))) for side in shape)
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        return left, top, left + width, top + height
    if size != CELEBA_SIZE:
        raise ValueError(f"it is {size[0]}x{size[1]}, and data.crop={how.crop} is for 178x218; set data.crop=center")
    left, top, side = CELEBA_CROPS[how.crop]
    return left, top, left + side, top + side
