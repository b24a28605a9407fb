"""What a source of pictures offers, before any is decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from imgflow.images.data.decode import Payload

TRAIN_NAMES, VALIDATION_NAMES = ("train", "training"), ("val", "valid", "validation", "test")


class Item(NamedTuple):
    name: str
    fetch: Callable[[], Payload]
    label: str | None


@dataclass(frozen=True)
class Split:
    count: int
    items: Callable[[], Iterable[Item]]

    def chosen(self, positions: np.ndarray) -> Iterator[Item]:
        return compress(self.items(), np.bincount(positions, minlength=self.count))


@dataclass(frozen=True)
class Listing:
    train: Split
    validation: Split | None = None
    classes: Sequence[str] | None = None  # in the source's own order, if it has one
    ignored: Sequence[str] = ()  # files that are not pictures


def constant(payload: Payload) -> Callable[[], Payload]:
    return lambda: payload
