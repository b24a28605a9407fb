"""Pictures as people have them."""

import io
import os
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kit import picture, tiny, train, words, write_pictures
from PIL import Image, ImageOps

from imgflow import UserError
from imgflow.images.data import dataset, sources
from imgflow.images.data.dataset import load_images
from imgflow.images.data.decode import Preprocessing, decode
from imgflow.images.data.settings import ImageData
from imgflow.sources import limits
from imgflow.sources.names import find_source

PIXELS = np.asarray(picture())


def load(source, size=16, **options):
    return load_images(ImageData(str(source), size, **options))


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def seen(content):
    return decode(content, Preprocessing(None)).pixels.astype(int)


def write_parquet(path, images, column="img", **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({column: [{"bytes": encoded(image), "path": None} for image in images], **columns}), path)


def zipped(folder, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in Path(folder).rglob("*"):
            archive.write(file, file.relative_to(Path(folder).parent))
    return path


def test_every_container_gives_the_same_array():
    images = [picture(i) for i in range(5)]
    expected = np.stack(images)
    write_parquet("table/train-00000-of-00001.parquet", images)
    np.savez("last.npz", expected), np.save("first.npy", expected.transpose(0, 3, 1, 2))
    found = [
        load(s) for s in (write_pictures("f [é], 1", 5), zipped("f [é], 1", "f.zip"), "table", "last.npz", "first.npy")
    ]
    assert all(np.array_equal(images.train, expected) for images in found)
    assert len({images.audit.content for images in found}) == 1


def test_many_pictures_are_decoded_in_order_by_the_workers():
    pixels = np.random.default_rng(0).integers(0, 256, (700, 4, 4, 3), np.uint8)
    np.save("many.npy", pixels)
    assert np.array_equal(load("many.npy", 4).train, pixels)


def test_a_folder_as_people_have_it():
    for name, kind in (
        ("cats/a.PNG", "PNG"),
        ("cats/deep/b.bmp", "BMP"),
        ("dogs/c.TIFF", "TIFF"),
        ("dogs/d.jpg", "PNG"),
    ):
        Path("f", name).parent.mkdir(parents=True, exist_ok=True)
        picture().save(Path("f", name), kind)
    Image.fromarray(np.pad(PIXELS, ((0, 0), (4, 4), (0, 0)))).save("f/dogs/wide.webp", lossless=True)
    for junk in (".DS_Store", "cats/._a.jpg", "notes.txt"):
        Path("f", junk).write_bytes(b"junk")
    Path("f/dogs/loop").symlink_to("..")
    images = load("f")
    assert np.array_equal(images.train, np.stack([PIXELS] * 5))
    assert (images.audit.classes, images.labels.tolist()) == (["cats", "dogs"], [0, 0, 1, 1, 1])
    assert (images.audit.duplicates, images.audit.ignored, images.audit.sizes) == (
        4,
        ["dogs/loop/", "notes.txt"],
        {"16x16": 4, "24x16": 1},
    )


def test_train_and_test_folders_are_splits():
    for i, name in enumerate(("train/a", "train/b", "test/b")):
        write_pictures(f"f/{name}", 2, first=2 * i)
    images = load("f")
    assert (images.audit.train, images.audit.validation, images.labels.tolist()) == (4, 2, [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_undone(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(picture(), kind, exif=exif, lossless=True)
    assert np.array_equal(seen(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert np.array_equal(seen(content), PIXELS) == (orientation == 1)


def test_odd_exif_and_a_large_colour_profile_do_not_matter():
    entries = [(274, 3, 1, struct.pack("<I", 6)), (282, 2, 3, b"72\0\0")]  # turned, with its resolution as text
    odd = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + b"".join(struct.pack("<HHI4s", *e) for e in entries) + bytes(4)
    assert np.array_equal(seen(encoded(picture(), "JPEG", exif=odd)), np.rot90(seen(encoded(picture(), "JPEG")), -1))
    assert np.array_equal(seen(encoded(picture(), "WEBP", lossless=True, exif=b"Exif\0\0garbage-garbage")), PIXELS)
    assert np.array_equal(seen(encoded(picture(), icc_profile=bytes(2_000_000))), PIXELS)


def test_avif_is_read():
    assert np.abs(seen(encoded(Image.new("RGB", (8, 8), (200, 30, 90)), "AVIF")) - [200, 30, 90]).max() <= 3


@pytest.mark.parametrize("shape", [(5, 8, 8, 4), (5, 4, 8, 8), (5, 8, 8, 2), (8, 8, 3)])
def test_an_array_that_is_no_stack_of_grey_or_colour_pictures_is_refused(shape):
    np.save("d.npy", np.zeros(shape, np.uint8))
    with pytest.raises(UserError, match=" x ".join(map(str, shape))):
        load("d.npy")


def test_a_tar_that_ends_between_two_pictures_is_refused():
    with tarfile.open("f.tar", "w") as archive:
        archive.add(write_pictures("f", 3))
    with tarfile.open("f.tar") as archive:
        os.truncate("f.tar", archive.getmembers()[-1].offset)
    with pytest.raises(UserError, match="cut short"):
        load("f.tar")


def test_a_folder_with_the_name_of_a_built_in_set(cli):
    write_pictures("digits", 3)
    refusal = cli("prepare", *words(tiny()), status=2).err
    for source, count in (("./digits", 3), ("builtin:digits", 98)):
        assert source in refusal and f" {count} " in cli("prepare", *words(tiny(data__source=source))).out


def test_alpha_is_composited_on_white():
    assert np.abs(seen(encoded(Image.new("RGBA", (4, 4), (255, 0, 0, 51)))) - [255, 204, 204]).max() <= 1
    palette = Image.new("P", (4, 4), 0)
    palette.putpalette([9, 9, 9])
    assert (seen(encoded(palette)) == 9).all() and (seen(encoded(palette, transparency=0)) == 255).all()


def test_cmyk_keeps_its_colour():
    assert (
        np.abs(seen(encoded(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), "JPEG")) - [200, 30, 90]).max()
        <= 3
    )


def test_grey_is_found_and_can_be_overruled():
    Path("f").mkdir()
    picture().convert("L").convert("RGB").save("f/a.png")
    assert np.array_equal(load("f").train[0, ..., 0], picture().convert("L"))
    assert load("f", channels=3).train.shape[-1] == 3


def huge_png():
    content = bytearray(encoded(picture()))
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


BAD = {
    "empty.png": (b"", "not a picture"),
    "cut.jpg": (encoded(picture(size=(64, 64)), "JPEG")[:1500], "truncated"),
    "phone.heic": (b"\0\0\0\x18ftypheic", "not a picture"),
    "stack.tif": (encoded(picture(), "TIFF", save_all=True, append_images=[picture(1)]), "several pages"),
    "huge.png": (huge_png(), "over the limit"),
}


def test_all_bad_pictures_are_named_before_training(cli):
    write_pictures("f", 3)
    for name, (content, _) in BAD.items():
        Path("f", name).write_bytes(content)
    lines = cli("train", *words(tiny(data__source="f", run_dir="run")), status=2).err.splitlines()
    assert all(any(name in line and why in line for line in lines) for name, (_, why) in BAD.items())
    assert not Path("run").exists()
    assert "5 bad files left out" in cli("train", *words(tiny(data__source="f", data__skip_bad=True))).err


def test_an_oversized_zip_member_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBER_BYTES", 100)
    with pytest.raises(UserError, match="more than the limit"):
        load(zipped(write_pictures("f", 1), "f.zip"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("img_align_celeba.zip", b"<!DOCTYPE html><html>Quota exceeded", "web page.*data.source=celeba"),
        ("cut.zip", b"PK\3\4", "cut short"),
        ("cut.tar", b"junk", "cut short"),
        ("cut.tgz", b"junk", "cut short"),
        ("cut.parquet", b"PAR1", "cut short"),
        ("cut.npz", b"junk", "plain NumPy arrays"),
        ("notes.txt", b"", "not a data set"),
    ],
)
def test_a_file_that_is_not_what_it_is_called(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load(name)


def test_a_missing_or_empty_source():
    Path("empty").mkdir()
    for source, message in (("nowhere", "does not exist"), ("empty/typo", "does not exist"), ("empty", "no pictures")):
        with pytest.raises(UserError, match=message):
            load(source)


def test_the_cache_is_used_and_is_never_stale(monkeypatch):
    file = write_pictures("f", 2) / "000.png"
    load("f")
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "_build", None)
        assert np.array_equal(load("f").train[0], PIXELS)
    before = file.stat()
    picture(7).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(load("f").train[0], picture(7))
    assert load("f", 8).train.shape[1] == 8


FACES = {1: 0, 162_770: 0, 162_771: 1, 182_637: 1, 182_638: 2}


def write_faces(folder):
    Path(folder).mkdir(parents=True)
    for number in FACES:
        picture(number, (178, 218)).save(Path(folder, f"{number:06d}.png"))
    return folder


@pytest.mark.parametrize("layout", ["torchvision", "inner", "kaggle", "zip", "unextracted", "parquet", "hub"])
def test_celeba_has_its_official_split_in_every_layout(layout, monkeypatch):
    source = "root"
    if layout in ("torchvision", "inner"):
        inner = write_faces("root/celeba/img_align_celeba")
        Path("root/celeba/list_eval_partition.txt").write_text("".join(f"{n:06d}.jpg {p}\n" for n, p in FACES.items()))
        source = inner if layout == "inner" else source
    elif layout == "kaggle":
        write_faces("root/img_align_celeba/img_align_celeba")
        rows = "".join(f"{n:06d}.jpg,{p}\r\n" for n, p in FACES.items())
        Path("root/list_eval_partition.csv").write_text(f"image_id,partition\r\n{rows}")
    elif layout in ("zip", "unextracted"):
        Path("root").mkdir()
        archive = zipped(write_faces("img_align_celeba"), "root/img_align_celeba.zip")
        source = archive if layout == "zip" else source
    else:
        for part, name in enumerate(("train", "valid", "test")):
            faces = [picture(n, (178, 218)) for n in FACES if FACES[n] == part]
            write_parquet(f"root/img_align+identity+attr/{name}-00000-of-00001.parquet", faces, "image")
        local = {"flwrlabs/celeba": find_source("root", None, "")}
        monkeypatch.setattr(sources, "hub_source", lambda repo, _: local[repo])
        source = "celeba" if layout == "hub" else source
    images = load(source, 140, crop="celeba140")
    assert (images.audit.train, images.audit.validation) == (2, 2)
    assert np.array_equal(images.pixels, [np.asarray(picture(n, (178, 218)))[39:179, 19:159] for n in list(FACES)[:4]])


def test_a_stray_picture_leaves_celebas_split_alone():
    picture().save(Path(write_faces("img_align_celeba"), "preview.png"))
    audit = load("img_align_celeba").audit
    assert (audit.train, audit.validation, audit.ignored) == (2, 2, ["182638.png", "preview.png"])


def test_celebas_partition_file_overrules_the_numbers():
    write_faces("root/img_align_celeba")
    Path("root/list_eval_partition.txt").write_text("".join(f"{n:06d}.jpg {int(n == 1)}\n" for n in FACES))
    assert load("root/img_align_celeba").audit.train == load("root").audit.train == 4


@pytest.mark.parametrize(
    ("crop", "top", "left", "side"), [("celeba148", 40, 15, 148), ("celeba128", 57, 25, 128), ("center", 20, 0, 178)]
)
def test_the_named_crops(crop, top, left, side):
    face = np.asarray(picture(0, (178, 218)))
    cropped = decode(face, Preprocessing((side, side), crop)).pixels
    assert np.array_equal(cropped, face[top : top + side, left : left + side])


def test_cifar10_through_torchvision(monkeypatch):
    import hashlib
    import pickle

    from torchvision.datasets import CIFAR10

    pixels = np.stack([picture(i, (32, 32)) for i in range(3)])
    batch = {"data": pixels.transpose(0, 3, 1, 2).reshape(3, -1), "labels": [1, 0, 1], "label_names": ["ship", "cat"]}
    content = pickle.dumps(batch)
    Path("root/cifar-10-batches-py").mkdir(parents=True)
    for name in ("data_batch_1", "test_batch", "batches.meta"):
        Path("root/cifar-10-batches-py", name).write_bytes(content)
    with pytest.raises(UserError, match="could not be read"):  # files that fail the checksum are never unpickled
        load("root", 32)
    checksum = hashlib.md5(content).hexdigest()
    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", checksum]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", checksum]])
    monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": checksum})
    images = load("root", 32)
    assert np.array_equal(images.train, pixels) and images.audit.validation == 3
    assert [images.audit.classes[label] for label in images.labels[:3]] == ["cat", "ship", "cat"]


def test_the_real_cifar10_parquet(real_data):
    images = load(real_data / "cifar10-jpeg", 32, limit=300)
    assert images.train.shape == (300, 32, 32, 3) and images.audit.classes[3] == "cat"


def test_a_data_set_smaller_than_the_batch_trains():
    assert train(data__source=write_pictures("f", 3)).best.step == 4


def test_prepare_shows_what_it_found_and_trains_nothing(cli):
    write_pictures("f/cats", 3), write_pictures("f/dogs", 2, (20, 30))
    shown = cli("prepare", *words(tiny(data__source="f")), "out=preview.png").out
    assert all(fact in shown for fact in ("5 colour pictures", "cats (3), dogs (2)", "16x16 (3), 20x30 (2)"))
    assert Image.open("preview.png").width > 32 and not Path("runs").exists()
