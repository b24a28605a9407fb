"""What a source of pictures offers, before any is decoded."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.decode import Payload
from imgflow.sources.splits import TEST, TRAIN, VALID, split_of
from imgflow.sources.tables import plain

LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "cls", "classname", "classid", "category")


class Item(NamedTuple):
    name: str
    payload: Payload


@dataclass(frozen=True)
class Split:
    labels: Sequence[Any]  # of each picture, as the source gives it, or None
    read: Callable[[np.ndarray], Iterable[Item]]  # the pictures at some rising positions

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, rows: np.ndarray) -> "Split":
        return Split([self.labels[row] for row in rows], lambda positions: self.read(rows[positions]))

    @classmethod
    def joined(cls, parts: Sequence["Split"]) -> "Split":
        def read(positions: np.ndarray) -> Iterator[Item]:
            start = 0
            for part in parts:
                first, last = np.searchsorted(positions, [start, start + len(part)])
                if last > first:
                    yield from part.read(positions[first:last] - start)
                start += len(part)

        return cls(list(chain.from_iterable(part.labels for part in parts)), read)


@dataclass(frozen=True)
class Listing:
    train: Split
    validation: Split = field(default_factory=lambda: Split.joined([]))
    classes: Sequence[str] | None = None  # in the source's own order, if it has one
    ignored: Sequence[str] = ()
    no_labels: str = ""  # why the labels can't be used, which matters only to a run that wants them
    named: bool = False  # whether each picture is a file

    def split_by(self, cells: Sequence[Any]) -> "Listing":
        """A column that names the split of each training picture, in a source that has no other splits."""
        splits = np.array([split_of(cell) or "" for cell in cells], str)
        held = VALID if VALID in splits else TEST
        if self.validation or TRAIN not in splits or held not in splits:
            return self
        train, validation = (self.train.only(np.flatnonzero(splits == split)) for split in (TRAIN, held))
        unused = len(splits) - len(train) - len(validation)
        notes = [f"{unused:,} pictures of other splits"] if unused else []
        return replace(self, train=train, validation=validation, ignored=[*self.ignored, *notes])


def label_column(columns: Collection[str], named: str | None) -> str | None:
    known = {plain(column): column for column in columns}
    if named and plain(named) not in known:
        raise UserError(f"The data has no column {named}. The columns: {', '.join(columns) or 'none'}.")
    return next((known[name] for name in ([plain(named)] if named else LABEL_COLUMNS) if name in known), None)


def unfit_labels(labels: Iterable[Any]) -> str:
    """Why the labels of a table or an array are no classes, or nothing if they are."""
    for text in dict.fromkeys(map(str, labels)):
        if re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|[-+]?\de-\d+", text, re.IGNORECASE):
            return f"Its labels are real numbers, such as {text}. Sort them into named or numbered classes."
        if re.fullmatch(r"\[.*\]|\{.*\}", text):
            return f"Its labels are lists, such as {text[:60]}. Give each picture one label."
    return ""


def class_name(label: Any) -> str | None:
    return None if label is None or label != label or label == "" else str(label)
