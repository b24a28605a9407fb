"""Pictures that come many to a file: parquet, npz, CIFAR-10's batches and scikit-learn's digits."""

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgflow.errors import UserError, first_line
from imgflow.images.data.listing import TRAIN_NAMES, VALIDATION_NAMES, Item, Listing, Split, constant

CIFAR_FOLDER = "cifar-10-batches-py"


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
            f"CIFAR-10 could not be {'downloaded' if download else f'read from {root}'} ({first_line(error)}). Set "
            f"data.source to uoft-cs/cifar10, to its parquet files, or to a folder with a whole {CIFAR_FOLDER}."
        ) from error
    splits = [_split("cifar10", part.data, [part.classes[i] for i in part.targets]) for part in (train, test)]
    return Listing(splits[0], splits[1], train.classes)


def list_array(path: Path) -> Listing:
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"images": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a file of plain NumPy arrays ({first_line(error)}).") from error
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4)]
    name = next(
        (n for n in ("images", "x_train", "train_images") if n in stacks), stacks[0] if len(stacks) == 1 else ""
    )
    if not name or arrays[name].dtype != np.uint8:
        raise UserError(f"{path} must hold one uint8 array of N x H x W x C, or several with one called images.")
    images = arrays[name].reshape(*arrays[name].shape, 1) if arrays[name].ndim == 3 else arrays[name]
    if images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)
    columns = [arrays[n].ravel() for n in ("labels", "y_train", "train_labels", "arr_1") if n in arrays]
    labels = next((column.tolist() for column in columns if len(column) == len(images)), None)
    return Listing(_split(path.name, images[..., 0] if images.shape[3] == 1 else images, labels))


def _split(name: str, images: np.ndarray, labels: Sequence[Any] | None) -> Split:
    def items() -> Iterator[Item]:
        for i in range(len(images)):
            yield Item(f"{name}[{i}]", partial(np.array, images[i]), None if labels is None else str(labels[i]))

    return Split(len(images), items)


def list_parquet(root: Path, names: list[str]) -> Listing:
    """Files are assigned to splits by their names, as on the Hub. With no training split, all are used."""

    def named(splits: Sequence[str]) -> list[str]:
        return [name for name in names if set(re.split(r"[^a-z]+", name.lower())) & set(splits)]

    train = named(TRAIN_NAMES)
    validation = next(filter(None, (named([split]) for split in VALIDATION_NAMES)), []) if train else []
    if len(configs := {Path(name).parent for name in train}) > 1:
        raise UserError(f"{root} holds several data sets: {', '.join(sorted(map(str, configs)))}. Name one's folder.")
    tables = [_Table(root / name) for name in train or names], [_Table(root / name) for name in validation]
    splits = [Split(sum(table.rows for table in part), partial(_items, part)) for part in tables]
    return Listing(splits[0], splits[1] if validation else None, tables[0][0].classes)


def _items(tables: list["_Table"]) -> Iterator[Item]:
    for table in tables:
        yield from table.items()


class _Table:
    def __init__(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self.path = path
        try:
            with path.open("rb") as handle:
                file = pq.ParquetFile(handle)
                schema, self.rows = file.schema_arrow, file.metadata.num_rows
        except pa.ArrowException as error:
            raise UserError(f"{path} is cut short or not parquet ({first_line(error)}). Download it again.") from error
        encoded = [
            column.name
            for column in schema
            if "binary" in str(column.type) and (not pa.types.is_struct(column.type) or "bytes" in str(column.type))
        ]
        self.image = next(
            (name for name in ("image", "img") if name in encoded), encoded[0] if len(encoded) == 1 else ""
        )
        if not self.image:
            raise UserError(
                f"{path} needs a column of encoded pictures called image. It has: {', '.join(schema.names)}."
            )
        self.label = next((name for name in ("label", "labels", "fine_label", "class") if name in schema.names), None)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        self.classes: list[str] | None = features.get(self.label, {}).get("names")

    def items(self) -> Iterator[Item]:
        import pyarrow.parquet as pq

        with self.path.open("rb") as handle:
            batches = pq.ParquetFile(handle).iter_batches(256, columns=[self.image, *filter(None, [self.label])])
            for i, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                cell, label = row[self.image], row.get(self.label)
                content = (cell["bytes"] if isinstance(cell, dict) else cell) or ValueError("the cell is empty")
                if self.classes and isinstance(label, int):
                    label = self.classes[label] if 0 <= label < len(self.classes) else None
                yield Item(f"{self.path.name} row {i}", constant(content), None if label is None else str(label))
