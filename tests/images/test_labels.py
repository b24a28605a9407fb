"""Where classes come from, and what is refused as no class."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kit import picture, tiny, words, write_pictures

from imgflow import UserError
from imgflow.images.data.audit import classes_of
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData

PIXELS = np.stack([picture(i) for i in range(4)])


def labels(source, **options):
    images = load_images(ImageData(str(source), 16, labels=True, **options))
    classes = classes_of(images)
    return " ".join(classes[label] for label in images.labels)


def shards():
    write_pictures("d/00000", 2), write_pictures("d/00001", 2, first=2)
    return [f"0000{i // 2}/00{i}.png" for i in range(4)]


TABLES = {
    "metadata.csv": lambda rows: "File Name;Label\n" + "".join(f"./{name};{label}\n" for name, label in rows),
    "metadata.jsonl": lambda rows: "\n".join(json.dumps({"file_name": name, "label": x}) for name, x in rows),
    "dataset.json": lambda rows: json.dumps({"labels": rows}),
}


@pytest.mark.parametrize("packed", [None, "zip", "gztar"])
@pytest.mark.parametrize("table", TABLES)
def test_labels_come_from_a_table_beside_the_pictures(table, packed):
    rows = list(zip(shards(), [7, 10, 10, 2], strict=True))[::-1]
    Path("d", table).write_text(TABLES[table](rows))
    source = shutil.make_archive("packed", packed, "d") if packed else "d"
    assert labels(source) == "7 10 10 2" and not load_images(ImageData(source, 16)).audit.ignored


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("label", "message"), [([1, 2], "lists"), (0.25, "real numbers")])
def test_what_is_no_class_is_refused_only_if_classes_are_wanted(table, label, message):
    rows = [(name, label) for name in shards()]
    Path("d", table).write_text(TABLES[table](rows))
    with pytest.raises(UserError, match=message):
        labels("d")
    assert np.array_equal(load_images(ImageData("d", 16)).train, PIXELS)


def test_a_picture_with_two_rows_or_none_has_no_label():
    rows = list(zip(shards(), "abab", strict=True))
    for changed, message in ((rows[1:], "1 in d have none"), ([*rows, (rows[0][0], "b")], "lists")):
        Path("d/metadata.csv").write_text(TABLES["metadata.csv"](changed))
        with pytest.raises(UserError, match=message):
            labels("d")


def test_one_class_is_never_two_by_its_spelling():
    names = shards()
    Path("d/metadata.csv").write_text(TABLES["metadata.csv"](zip(names, ["1", "1.0", " 1E+00", "2,0"], strict=True)))
    assert labels("d") == "1 1 1 2"
    Path("d/metadata.csv").write_text(TABLES["metadata.csv"](zip(names, ["cat", "dog", "Cat.", "dog"], strict=True)))
    with pytest.raises(UserError, match="in one way"):
        labels("d")


@pytest.mark.parametrize("edm", [False, True])
def test_shards_are_classes_only_when_asked(edm):
    shards()
    if edm:
        Path("d/dataset.json").write_text('{"labels": null}')
    with pytest.raises(UserError, match=r"data\.label_column=folder"):
        labels("d")
    assert labels("d", label_column="folder") == "00000 00000 00001 00001"


def test_another_column_and_a_column_of_splits():
    rows = zip(shards(), "xyxy", ["train", "val", "Train", "test"], strict=True)
    Path("d/metadata.csv").write_text("\n".join(map(",".join, [("file_name", "breed", "split"), *rows])))
    images = load_images(ImageData("d", 16))
    assert np.array_equal(images.pixels, PIXELS[[0, 2, 1]]) and images.audit.train == 2
    assert labels("d", label_column="breed", splits="none") == "x y x y"
    with pytest.raises(UserError, match="breed, split"):
        labels("d", label_column="bread")


@pytest.mark.parametrize(
    "folders", ["a/train b/train b/val", "train/a train/b val/b", "x_train/x_train/a x_train/x_train/b x_test/b"]
)
def test_class_folders_lie_above_or_below_the_splits(folders):
    for i, folder in enumerate(folders.split()):
        write_pictures(f"d/{folder}", 1, first=i)
    assert labels("d") == "a b b"


def test_archives_are_classes_or_shards():
    Path("d").mkdir(), Path("e").mkdir()
    for i, name in enumerate(("cats", "dogs")):
        shutil.make_archive(f"d/{name}", "zip", write_pictures(name, 1, first=i))
        with tarfile.open(f"e/pets-{i:05d}.tar", "w") as archive:
            archive.add(name, ".")
    assert labels("d") == "cats dogs"
    with pytest.raises(UserError, match="shards"):
        labels("e")


@pytest.mark.parametrize(
    ("column", "message"), [(np.linspace(0, 1, 4), "real numbers"), (np.eye(4), "lists"), (np.arange(3), "3 labels")]
)
def test_an_arrays_labels_must_be_classes(column, message):
    np.savez("d.npz", images=PIXELS, labels=column)
    with pytest.raises(UserError, match=message):
        labels("d.npz")


@pytest.mark.parametrize(("column", "message"), [([0.5, 1.5], "real numbers"), ([[0], [0, 1]], "lists")])
def test_a_parquet_files_labels_must_be_classes(column, message):
    cells = [path.read_bytes() for path in write_pictures("f", 2).iterdir()]
    pq.write_table(pa.table({"image": cells, "label": column}), "d.parquet")
    with pytest.raises(UserError, match=message):
        labels("d.parquet")


@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "train_images train_labels val_images val_labels", "X y X_dev y_dev"]
)
def test_an_npz_has_its_own_splits(names):
    arrays = PIXELS[:3], np.array([[1.0], [2.0], [1.0]]), PIXELS[3:], np.array([[2.0]])
    np.savez("d.npz", **dict(zip(names.split(), arrays, strict=True)), notes=np.zeros(2))
    images = load_images(ImageData("d.npz", 16))
    assert np.array_equal(images.pixels, PIXELS) and labels("d.npz") == "1.0 2.0 1.0 2.0"
    assert (images.audit.train, images.audit.ignored) == (3, ["d.npz[notes]"])


def test_eval_takes_the_settings_that_a_refusal_suggests(cli):
    write_pictures("d/cats", 4), write_pictures("d/test", 4, first=4)
    np.savez("samples.npz", PIXELS)
    command = "eval", "samples.npz", "reference=d", "features=pixels"
    assert "data.splits=none" in cli(*command, status=2).err
    cli(*command, "data.splits=none")
    cli("train", *words(tiny(data__source="d", data__splits="none", run_dir="run")))
    cli("eval", "run")
