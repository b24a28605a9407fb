"""Pictures as files, in folders or archives, with labels from their folders or from a table beside them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.listing import Item, Listing, Split, label_column, unfit_labels
from imgflow.images.data.settings import ImageData
from imgflow.sources.archives import archive_stem
from imgflow.sources.layout import SHARD, Layout, some
from imgflow.sources.metadata import EDM_TABLE, read_metadata
from imgflow.sources.splits import Route, shared_depth
from imgflow.sources.tables import Row

FOLDER_LABELS = "folder"


def list_pictures(
    layout: Layout, train: Mapping[str, Route], held_out: Mapping[str, Route], data: ImageData
) -> Listing:
    routes = {**train, **held_out}
    try:
        rows, tables = read_metadata(list(routes), layout.others, layout.read, data.quoted)
        unreadable = ""
    except UserError as error:
        rows, tables, unreadable = {}, [], str(error)
    labels, no_labels = _labels(routes, set(train.values()), rows, tables, data.label_column, unreadable)

    def split(names: list[str]) -> Split:
        def read(positions: np.ndarray) -> Iterator[Item]:
            for name in map(names.__getitem__, positions):
                try:
                    yield Item(name, layout.read(name))
                except UserError as error:
                    yield Item(name, error)

        return Split([labels.get(name) for name in names], read)

    used = set(tables)
    ignored = [name for name in layout.others if name not in used]
    listing = Listing(split(list(train)), split(list(held_out)), ignored=ignored, no_labels=no_labels)
    return listing if data.splits == "none" else listing.split_by([rows.get(name, {}).get("split") for name in train])


def _labels(
    routes: Mapping[str, Route],
    training: set[Route],
    rows: Mapping[str, Row],
    tables: Sequence[str],
    named: str | None,
    unreadable: str,
) -> tuple[dict[str, Any], str]:
    """Each picture's label, and why the labels can't be used, if they can't."""
    by_folder = f"To take the folders as classes, set data.label_column={FOLDER_LABELS}."
    columns = dict.fromkeys(column for row in rows.values() for column in row)
    if named != FOLDER_LABELS:
        if unreadable:
            return {}, f"{unreadable} {by_folder}"
        if column := label_column(columns, named):
            labels = {name: _stripped(row.get(column)) for name, row in rows.items()}
            return labels, unfit_labels(labels.values())
        if not rows and tables:
            cause = "has no labels" if tables[0].endswith(EDM_TABLE) else "names none of the pictures"
            return {}, f"{tables[0]} {cause}. {by_folder}"
    depth = shared_depth(training)
    classes = {route[depth] for route in training if depth < len(route)}
    if named != FOLDER_LABELS and classes and all(map(SHARD.fullmatch, classes)):
        return {}, f"Its folders {some(sorted(classes), 3)} look like shards, and not like classes. {by_folder}"
    if not classes and rows:
        return {}, f"Its metadata has no column called label. Name one of {some(list(columns))} in data.label_column."

    def folder(route: Route) -> str | None:
        # A validation split may be nested less deeply than the training split.
        names = route[depth : depth + 1] if route in training else (*route[depth:], *route[:depth])
        return next((archive_stem(name) for name in names if name in classes), None)

    folders = {route: folder(route) for route in set(routes.values())}
    return {name: folders[route] for name, route in routes.items()}, ""


def _stripped(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell
