"""What a source of pictures offers, before any is decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgflow.images.decode import Payload

TRAIN_NAMES, VALIDATION_NAMES = ("train", "training"), ("val", "valid", "validation", "test")


class Item(NamedTuple):
    name: str
    fetch: Callable[[], Payload]
    label: str | None


@dataclass(frozen=True)
class Split:
    count: int
    items: Callable[[], Iterable[Item]]

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Split":
        return cls(len(items), lambda: items)

    def chosen(self, positions: Iterable[int]) -> Iterator[Item]:
        wanted = set(positions)
        return (item for position, item in enumerate(self.items()) if position in wanted)


@dataclass(frozen=True)
class Listing:
    train: Split
    validation: Split | None = None
    classes: Sequence[str] | None = None  # in the source's own order, if it has one
    ignored: Sequence[str] = ()  # files that are not pictures


def constant(payload: Payload) -> Callable[[], Payload]:
    return lambda: payload
