"""Pictures that come many to a file: parquet, npz, CIFAR-10's batches and scikit-learn's digits."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from imgflow.errors import UserError, first_line
from imgflow.images.data.listing import Item, Listing, Split, label_column, unfit_labels
from imgflow.images.data.settings import ImageData
from imgflow.sources import limits
from imgflow.sources.splits import TEST, TRAIN, VALID, split_of, telling_words
from imgflow.sources.tables import Parquet, plain

CIFAR_FOLDER = "cifar-10-batches-py"
PICTURE_ARRAYS, LABEL_ARRAYS = ("", "x"), ("labels", "label", "y", "targets", "arr")  # without the split's word


def list_digits() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Listing(_split("digits", (digits.images * 255 / 16).round().astype(np.uint8), digits.target.tolist()))


def list_cifar10(root: Path, download: bool) -> Listing:
    """torchvision checks the files' checksums before it opens them."""
    from torchvision.datasets import CIFAR10

    try:
        train, test = (CIFAR10(root, train=train, download=download) for train in (True, False))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"CIFAR-10 could not be {'downloaded' if download else f'read from {root}'} ({first_line(error)}). Name "
            f"uoft-cs/cifar10 instead, or its parquet files, or a folder with a whole {CIFAR_FOLDER}."
        ) from error
    splits = [_split("cifar10", part.data, [part.classes[i] for i in part.targets]) for part in (train, test)]
    return Listing(splits[0], splits[1], train.classes)


def list_arrays(path: Path, data: ImageData) -> Listing:
    """Arrays with a split in their names, such as x_train and x_test, are splits."""
    arrays = _load(path)
    named = {name: _split_and_role(name) for name in arrays}
    used: list[str] = []

    def stack_of(splits: Sequence[str | None]) -> str | None:
        stacks = [name for name in arrays if arrays[name].ndim in (3, 4) and named[name][0] in splits]
        usual = [name for name in stacks if name == "images"] or [n for n in stacks if named[n][1] in PICTURE_ARRAYS]
        if len(usual or stacks) > 1:
            raise UserError(f"{path} holds several arrays of pictures: {', '.join(stacks)}. Call one of them images.")
        return next(iter(usual or stacks), None)

    def split(stack: str) -> tuple[Split, str]:
        images = _pictures(path, stack, arrays[stack])
        kin = {named[stack][0]} if used else {named[stack][0], TRAIN, None}
        flat = [name for name in reversed(named) if named[name][0] in kin and arrays[name].ndim < 3]
        columns = {_without_split(name) if data.label_column else named[name][1] or name: name for name in flat}
        role = data.label_column and label_column(columns, _without_split(data.label_column))
        column = next((columns[name] for name in ([role] if role else LABEL_ARRAYS) if name in columns), None)
        used.extend(filter(None, [stack, column]))
        if column is None or arrays[column].ndim == 0:
            return _split(path.name, images, [None] * len(images)), ""
        labels = arrays[column].ravel() if arrays[column].size == len(images) else arrays[column]
        if len(labels) != len(images):
            why = f"Its array {column} has {len(labels):,} labels for {len(images):,} pictures."
            return _split(path.name, images, [None] * len(images)), why
        return _split(path.name, images, labels.tolist()), unfit_labels(labels.tolist())

    if not (first := stack_of([TRAIN, None]) or stack_of([VALID, TEST])):
        raise UserError(f"{path} must hold a uint8 array of N x H x W x C.")
    train, no_labels = split(first)
    listing = Listing(train, no_labels=no_labels)
    if (second := stack_of([VALID]) or stack_of([TEST])) and second != first and data.splits != "none":
        listing = replace(listing, validation=split(second)[0])
    return replace(listing, ignored=[f"{path.name}[{name}]" for name in arrays if name not in used])


def _split_and_role(name: str) -> tuple[str | None, str]:
    words = telling_words(name)
    return next(filter(None, map(split_of, words)), None), "_".join(word for word in words if not split_of(word))


def _without_split(name: str) -> str:
    """With its numbers, as `gain_1` is not `gain_2`."""
    return "_".join(word for word in re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", name) if not split_of(word)) or name


def _load(path: Path) -> Mapping[str, np.ndarray]:
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return {"images": loaded}
        with loaded:
            unpacked = sum(info.file_size for info in loaded.zip.infolist())
            limits.check_expansion(str(path), path.stat().st_size, unpacked, limits.ANY_PICTURES)
            return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(f"{path} does not fit in memory. Save its pictures as an .npy file.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not a file of plain NumPy arrays ({first_line(error)}).") from error


def _pictures(path: Path, name: str, array: np.ndarray) -> np.ndarray:
    """As N x H x W, or N x H x W x 3."""
    what = f"{name} in {path} is {array.dtype} of {' x '.join(map(str, array.shape))}"
    if array.dtype != np.uint8:
        raise UserError(f"{what}. An array of pictures must be uint8. For real values, use recipe=fields.")
    if array.ndim == 3 and array.shape[2] < 4:
        raise UserError(f"{what}, which is one picture. Stack the pictures as N x H x W x C.")
    images = array[..., None] if array.ndim == 3 else array
    if images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)
    if images.shape[3] not in (1, 3):
        raise UserError(f"{what}. A picture has 1 or 3 channels. For any other number, use recipe=fields.")
    limits.check_rows(str(path), len(images))
    return images[..., 0] if images.shape[3] == 1 else images


def _split(name: str, images: np.ndarray, labels: Sequence[Any]) -> Split:
    return Split(labels, lambda rows: (Item(f"{name}[{row}]", np.asarray(images[row])) for row in rows))


def list_parquet(path: Path, data: ImageData) -> tuple[Listing, list[Any]]:
    """With it comes each row's cell in the column `split`."""
    table = Parquet(str(path), str(path), limits.ANY_PICTURES)
    names, image = table.schema.names, _picture_column(path, table.schema)
    label = label_column(names, data.label_column)
    split = next((name for name in names if plain(name) == "split"), None)
    columns = list(filter(None, [label, split]))
    rows = list(table.rows(columns)) if columns else [{}] * table.metadata.num_rows
    labels = [row.get(label or "") for row in rows]
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    feature = features.get(label)
    classes = feature.get("names") if isinstance(feature, dict) else None
    no_labels = unfit_labels(labels)
    if classes and not no_labels:
        numbered = dict(enumerate(classes))
        labels = [numbered.get(cell) if isinstance(cell, int) else cell for cell in labels]

    def read(positions: np.ndarray) -> Iterator[Item]:
        for i, row in compress(enumerate(table.rows([image])), np.bincount(positions)):
            content = (row[image]["bytes"] if isinstance(row[image], dict) else row[image]) or b""
            fits = 0 < len(content) <= limits.MAX_MEMBER_BYTES
            yield Item(f"{path.name} row {i}", content if fits else ValueError("the cell is empty, or over the limit"))

    unused = [f"{path.name}[{name}]" for name in _encoded_columns(table.schema) if name != image]
    listing = Listing(Split(labels, read), classes=classes, ignored=unused, no_labels=no_labels)
    return listing, [row.get(split or "") for row in rows]


def _encoded_columns(schema: Any) -> list[str]:
    types = {column.name: str(column.type) for column in schema}
    return [name for name, kind in types.items() if "binary" in kind and ("struct" not in kind or "bytes" in kind)]


def _picture_column(path: Path, schema: Any) -> str:
    encoded = _encoded_columns(schema)
    usual = [name for name in ("image", "img") if name in encoded]
    if not usual and len(encoded) != 1:
        raise UserError(f"{path} needs a column of encoded pictures called image. It has: {', '.join(schema.names)}.")
    return (usual or encoded)[0]
