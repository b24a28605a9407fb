"""Pictures of more than 8 bits, and every kind of PNG."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from kit import tiny, words
from PIL import Image

from imgflow.images.data.dataset import load_images
from imgflow.images.data.decode import Preprocessing, decode
from imgflow.images.data.settings import ImageData

WRITERS = {
    "a.png": imagecodecs.png_encode,
    "a.tif": imagecodecs.tiff_encode,
    "lzw.tif": lambda x: imagecodecs.tiff_encode(x, compression="lzw"),
    "alpha.png": lambda x: imagecodecs.png_encode(np.dstack([x, np.full_like(x[..., 0], 65535)])),
}


@pytest.mark.parametrize("white", [65535, 4095])
def test_deep_grey_keeps_its_contrast_by_one_range_for_the_set(white):
    Path("f").mkdir()
    for name, level in (("a.png", white), ("b.tif", white // 5)):
        Image.fromarray(np.full((16, 16), level, np.uint16)).save(f"f/{name}")
    images = load_images(ImageData("f", 16))
    assert images.train[:, 0, 0].tolist() == [[255], [51]] and images.audit.levels == [0, white]


@pytest.mark.parametrize("white", [65535, 4095])
@pytest.mark.parametrize("name", WRITERS)
def test_deep_colour_keeps_its_contrast(name, white):
    values = np.random.default_rng(0).integers(0, white + 1, (16, 16, 3), np.uint16)
    Path("f").mkdir()
    Path("f", name).write_bytes(WRITERS[name](values))
    images = load_images(ImageData("f", 16))
    assert np.abs(images.train[0] - values * (255 / white)).max() <= 0.501 and images.audit.levels == [0, white]


def write_deep(values):
    Path("f").mkdir(exist_ok=True)
    for i, picture in enumerate(values):
        Image.fromarray(picture).save(f"f/{i:02d}.tif")


def between(low, high, kind):
    return np.random.default_rng(0).uniform(low, high, (12, 16, 16)).astype(kind)


@pytest.mark.parametrize("where", [np.s_[0, 0, 0], np.s_[:, 3, 4:6], np.s_[11]], ids=["pixel", "sensor", "frame"])
@pytest.mark.parametrize(
    ("low", "high", "kind", "stray"),
    [
        (0, 1, "f4", 1000),
        (0, 1, "f4", -9999),
        (0, 255, "f4", 1e30),
        (-3, 3, "f4", 100),
        (0, 1e-4, "f4", 1),
        (0, 4095, "u2", 65535),
        (1000, 1600, "u2", 65535),
        (30000, 30600, "u2", 0),
        (-1000, 2000, "i4", -32768),
    ],
)
def test_stray_values_do_not_set_the_range(low, high, kind, stray, where):
    values = between(low, high, kind)
    values[where] = stray
    write_deep(values)
    expected = ((values.astype(float) - low) * 255 / (high - low)).clip(0, 255)
    assert np.abs(load_images(ImageData("f", 16)).train[..., 0] - expected).max() < 1.5


def test_a_pixel_just_above_one_leaves_the_range_at_one():
    values = between(0, 1, "f4")
    values[0, 0, 0] = 1.002
    write_deep(values)
    assert load_images(ImageData("f", 16)).audit.levels == [0, 1]


def test_a_few_bright_pixels_on_black_are_the_content():
    values = np.zeros((12, 16, 16), "u2")
    values[:, 0, 0] = 4095
    write_deep(values)
    assert load_images(ImageData("f", 16)).audit.levels == [0, 4095]


def test_the_range_is_shown_and_can_be_set(cli):
    write_deep([*between(0, 4095, "u2"), *between(0, 1, "f4")[:2]])
    prepare = "prepare", *words(tiny(data__source="f"))
    assert "2 pictures lose all their contrast; black and white are data.range=[0,4095]" in cli(*prepare).out
    assert "black is 100, white is 900" in cli(*prepare, "data.range=[100,900]").out
    assert "[low,high]" in cli(*prepare, "data.range=[5,1]", status=2).err
    expected = ((between(0, 4095, "u2") - 100.0) * 255 / 800).clip(0, 255)
    assert np.abs(load_images(ImageData("f", 16, range=(100, 900))).train[:12, ..., 0] - expected).max() < 0.51


SIDE = 11
# The colour type, with its channels and depths. Type 3 is a palette, and 4 and 6 have alpha.
PNG_TYPES = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), 3: (1, (1, 2, 4, 8)), 4: (2, (8, 16)), 6: (4, (8, 16))}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
PNG_KINDS = [
    (colour_type, depth, keyed)
    for colour_type, (_, depths) in PNG_TYPES.items()
    for depth in depths
    for keyed in ([False, True] if colour_type < 4 else [False])
]


def png(colour_type, depth, keyed, interlaced):
    """No library writes every kind. `keyed` adds transparency by a tRNS chunk."""
    random = np.random.default_rng(0)
    samples = random.integers(0, 2**depth, (SIDE, SIDE, PNG_TYPES[colour_type][0]))
    samples[0, :2] = 2**depth // 2
    passes = [samples[top::down, left::right] for top, left, down, right in (ADAM7 if interlaced else [(0, 0, 1, 1)])]
    rows = [np.packbits(row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1) for part in passes for row in part]
    chunks = {b"IHDR": struct.pack(">IIBBBBB", SIDE, SIDE, depth, colour_type, 0, 0, interlaced)}
    if colour_type == 3:
        chunks[b"PLTE"] = random.bytes(3 * 2**depth)
    if keyed:
        chunks[b"tRNS"] = random.bytes(2**depth) if colour_type == 3 else samples[0, 0].astype(">u2").tobytes()
    chunks |= {b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)), b"IEND": b""}
    framed = (len(x).to_bytes(4) + name + x + zlib.crc32(name + x).to_bytes(4) for name, x in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def assert_as_libpng(content):
    values = np.atleast_3d(imagecodecs.png_decode(content))
    colour, alpha = np.split(values / np.iinfo(values.dtype).max, [1 if values.shape[2] < 3 else 3], 2)
    expected = 255 * (1 + (colour - 1) * (alpha if alpha.size else 1))
    assert np.abs(decode(content, Preprocessing(None)).pixels - expected).max() <= 2


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colour_type", "depth", "keyed"), PNG_KINDS)
def test_every_kind_of_png_has_the_pixels_that_libpng_gives(colour_type, depth, keyed, interlaced):
    assert_as_libpng(png(colour_type, depth, keyed, interlaced))


def test_so_has_pngsuite(real_data):
    for file in (real_data / "pngsuite").glob("*.png"):
        assert_as_libpng(file.read_bytes())
