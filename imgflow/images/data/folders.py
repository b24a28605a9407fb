"""Pictures as files, in folders or archives, with labels from their folders or from a table beside them."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.listing import LABEL_COLUMNS, Item, Listing, Split, label_column, unfit_labels
from imgflow.images.data.settings import ImageData
from imgflow.sources.archives import archive_stem
from imgflow.sources.layout import SHARD, Layout, some
from imgflow.sources.metadata import Metadata, read_metadata
from imgflow.sources.splits import Route, shared_depth
from imgflow.sources.tables import plain, whole_number

FOLDER_LABELS = "folder"
BY_FOLDER = f"To take the folders as classes, set data.label_column={FOLDER_LABELS}."


def list_pictures(
    layout: Layout, train: Mapping[str, Route], held_out: Mapping[str, Route], data: ImageData
) -> Listing:
    routes, keep = {**train, **held_out}, {*LABEL_COLUMNS, plain(data.label_column), "split"}
    try:
        metadata, unreadable = read_metadata(list(routes), layout.others, layout.read, keep, data.quoted), ""
    except UserError as error:
        metadata, unreadable = Metadata(), str(error)
    if data.label_column == FOLDER_LABELS:
        labels, no_labels = _folder_labels(routes, set(train.values())), ""
    elif unreadable:
        labels, no_labels = {}, f"{unreadable} {BY_FOLDER}"
    else:
        labels, no_labels = _labels(routes, set(train.values()), metadata, data.label_column)

    def split(names: list[str]) -> Split:
        def read(positions: np.ndarray) -> Iterator[Item]:
            for name in map(names.__getitem__, positions):
                try:
                    yield Item(name, layout.read(name))
                except UserError as error:
                    yield Item(name, error)

        return Split([labels.get(name) for name in names], read)

    used = set(metadata.tables)
    ignored = [name for name in layout.others if name not in used]
    listing = Listing(split(list(train)), split(list(held_out)), ignored=ignored, no_labels=no_labels, named=True)
    cells = [metadata.rows.get(name, {}).get("split") for name in train]
    return listing if data.splits == "none" else listing.split_by(cells)


def _labels(
    routes: Mapping[str, Route], training: set[Route], metadata: Metadata, named: str | None
) -> tuple[dict[str, Any], str]:
    """Each picture's label, and why the labels can't be used, if they can't."""
    if column := label_column(sorted(metadata.columns), named):
        labels = {name: _tidy(row.get(column)) for name, row in metadata.rows.items()}
        return labels, unfit_labels(labels.values()) or _spelled_twice(labels.values())
    if metadata.tables and not metadata.rows:
        return {}, f"{metadata.tables[0]} gives none of its pictures a label. {BY_FOLDER}"
    classes = _classes(training)
    if classes and all(map(SHARD.fullmatch, classes)):
        return {}, f"Its folders {some(sorted(classes), 3)} look like shards, and not like classes. {BY_FOLDER}"
    if metadata.columns and not classes:
        columns = some(sorted(metadata.columns))
        return {}, f"Its metadata has no column called label. Name one with data.label_column=. It has: {columns}."
    return _folder_labels(routes, training), ""


def _classes(training: set[Route]) -> set[str]:
    """The first folders in which the training pictures differ."""
    depth = shared_depth(training)
    return {route[depth] for route in training if depth < len(route)}


def _folder_labels(routes: Mapping[str, Route], training: set[Route]) -> dict[str, Any]:
    depth, classes = shared_depth(training), _classes(training)

    def label(route: Route) -> str | None:
        # A validation split may be nested more or less deeply than the training split.
        names = route[depth : depth + 1] if route in training else (*route[depth:], *route[:depth])
        return next((archive_stem(name) for name in names if name in classes), None)

    labels = {route: label(route) for route in set(routes.values())}
    return {name: labels[route] for name, route in routes.items()}


def _tidy(cell: Any) -> Any:
    return whole_number(unicodedata.normalize("NFKC", cell).strip()) if isinstance(cell, str) else cell


def _spelled_twice(labels: Iterable[Any]) -> str:
    """Single letters may differ in case alone, as the classes of an alphabet do."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(label for label in labels if isinstance(label, str) and len(label) > 1):
        if (other := spellings.setdefault(label.casefold().rstrip("."), label)) != label:
            return f"Its metadata has the labels {other!r} and {label!r}. Spell each class in one way."
    return ""
