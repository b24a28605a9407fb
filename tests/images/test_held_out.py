"""No picture has a twin on the other side of the split."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import tiny, words, write_pictures
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from imgflow.images.data.dataset import load_images, subset
from imgflow.images.data.duplicates import group_pictures
from imgflow.images.data.holdout import split_rows
from imgflow.images.data.settings import ImageData


def photos():
    photo = load_sample_image("china.jpg")
    return [Image.fromarray(photo[y : y + 48, x : x + 48]) for y in range(230, 370, 48) for x in range(0, 380, 48)]


def saved_again(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=60)
    return Image.open(buffer)


TWINS = {
    "copied": lambda image: image,
    "saved again": saved_again,
    "resized": lambda image: image.resize((37, 37)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "grey": lambda image: image.convert("L"),
}


@pytest.mark.parametrize("size", [8, 28])
@pytest.mark.parametrize("change", TWINS)
def test_a_picture_is_held_out_with_its_twin(change, size):
    Path("d").mkdir()
    for i, photo in enumerate(photos()):
        photo.save(f"d/{i:02d}a.png"), TWINS[change](photo).save(f"d/{i:02d}b.png")
    images = load_images(ImageData("d", size))
    assert images.groups.tolist() == [i // 2 for i in range(48)]
    rows = split_rows(images, "kid")
    assert len(rows.held_out) == 4 and not set(rows.held_out // 2) & set(rows.train // 2)


def test_twins_are_found_among_many_pictures():
    pixels = np.random.default_rng(0).integers(0, 200, (20_000, 8, 8, 1), np.uint8)
    groups = group_pictures(np.concatenate([pixels, pixels[:1000, :, ::-1] + 20, 0 * pixels[:2]]))
    assert groups.tolist() == [*range(20_000), *range(1000), 20_000, 20_000]


def test_pictures_that_are_all_alike_are_not_one_group():
    scans = np.asarray(photos()[5].resize((16, 16))) * 0.8 + np.random.default_rng(0).uniform(0, 30, (200, 16, 16, 3))
    assert group_pictures(np.concatenate([scans, scans[:5]]).astype(np.uint8)).tolist() == [*range(200), *range(5)]


def test_without_groups_the_held_out_rows_are_a_fixed_choice():
    np.save("d.npy", np.random.default_rng(0).integers(0, 256, (50, 8, 8, 3), np.uint8).repeat(2, 0))
    held_out = split_rows(load_images(ImageData("d.npy", 8, group_duplicates=False)), "kid").held_out
    assert held_out.tolist() == subset(100, 10).tolist() == [2, 16, 26, 54, 55, 73, 75, 86, 93, 95]


@pytest.mark.parametrize(("distinct", "held_out"), [(1, 0), (3, 20)])
def test_groups_that_are_larger_than_the_share(distinct, held_out):
    np.save("d.npy", np.random.default_rng(0).integers(0, 256, (distinct, 8, 8, 3), np.uint8).repeat(20, 0))
    assert len(split_rows(load_images(ImageData("d.npy", 8)), "auto").held_out) == held_out


def test_overlap_between_a_users_own_splits_is_reported(cli):
    write_pictures("d/train", 12), write_pictures("d/val", 3, first=12)
    shutil.copy("d/train/000.png", "d/val/copy.png")
    ImageOps.mirror(Image.open("d/train/001.png")).save("d/val/mirror.png")
    shown = cli("prepare", *words(tiny(data__source="d"))).out
    assert "and 5 for validation; 2 validation pictures have a duplicate" in shown
