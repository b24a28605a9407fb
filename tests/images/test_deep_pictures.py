"""Pictures of more than 8 bits, and every kind of PNG."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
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


def test_every_kind_of_png_has_the_pixels_that_libpng_gives(real_data):
    files = sorted((real_data / "pngsuite").glob("*.png"))
    assert len(load_images(ImageData(str(real_data / "pngsuite"), 32)).train) == len(files)
    for file in files:
        values = np.atleast_3d(imagecodecs.png_decode(file.read_bytes()))
        colour, alpha = np.split(values / np.iinfo(values.dtype).max, [1 if values.shape[2] < 3 else 3], 2)
        expected = 255 * (1 + (colour - 1) * (alpha if alpha.size else 1))
        found, (height, width) = decode(str(file), Preprocessing(None)).pixels, values.shape[:2]
        top, left = (height - len(found)) // 2, (width - len(found)) // 2
        assert np.abs(found - expected[top:, left:][: len(found), : len(found)]).max() <= 2, file.name
