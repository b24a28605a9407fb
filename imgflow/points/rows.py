"""From a source to its rows: those that train, and those that are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from imgflow.errors import UserError, suggest
from imgflow.points.settings import SHAPES, PointData
from imgflow.runtime.files import fingerprint
from imgflow.sources.groups import hold_out
from imgflow.sources.layout import Formats, read_layout, some
from imgflow.sources.names import find_source
from imgflow.sources.numbers import Table, numbers_format, read_numbers
from imgflow.sources.splits import TEST, TRAIN, VALID

FORMATS = Formats(numbers_format, "has no table: no CSV, TSV, JSONL, parquet or .npy file.", tests=False)
HELD_OUT_SHARE, MAX_HELD_OUT, MIN_ROWS = 0.1, 2048, 4


@dataclass(frozen=True)
class Rows:
    """Each row holds the modelled columns, and then those of the condition."""

    names: list[str]
    conditions: list[str]
    train: np.ndarray
    held_out: np.ndarray
    notes: list[str]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.names, self.conditions, digest(self.train), digest(self.held_out))


def digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def load_rows(data: PointData, conditions: Sequence[str]) -> Rows:
    wanted = list(dict.fromkeys([*data.columns, *conditions])) if data.columns else None
    table, held_out = read_splits(data, wanted)
    for name in conditions:
        if name not in table.names:
            raise UserError(f"{data.source} has no column {name} to condition on. {suggest(name, table.names)}")
    if not (names := [name for name in table.names if name not in conditions]):
        raise UserError("condition.columns names every column, so none is left to model.")
    if len(table.values) < MIN_ROWS:
        raise UserError(f"{data.source} has {len(table.values)} rows, and training needs at least {MIN_ROWS}.")
    order = [table.names.index(name) for name in (*names, *conditions)]
    train = table.values[:, order]
    if held_out is None:
        mask = held_out_mask(train)
        train, held_out = train[~mask], train[mask]
    else:
        held_out = held_out[:, order]
    notes = [f"not read: {some(table.others)}"] if table.others else []
    notes += [] if table.named else ["the table has no header"]
    return Rows(names, list(conditions), shuffled(train)[: data.limit], shuffled(held_out), notes)


def shuffled(values: np.ndarray) -> np.ndarray:
    """In a fixed order of which any beginning is a fair sample, even of a sorted table."""
    return values[np.random.default_rng(0).permutation(len(values))]


def read_splits(
    data: PointData, columns: Sequence[str] | None, by_position: bool = False
) -> tuple[Table, np.ndarray | None]:
    """The training split, and the same columns of the validation or else the test split, if there is one."""
    source = find_source(data.source, data.subset, f"Name a table or a built-in shape. {suggest(data.source, SHAPES)}")
    if source.path and source.path.is_file():
        return read_numbers(source.path, columns, data.quoted, by_position), None
    layout = read_layout(source, FORMATS, data)
    train, held_out = layout.splits[TRAIN], layout.splits.get(VALID) or layout.splits.get(TEST, {})
    tables = {
        name: read_numbers(Path(str(layout.read(name))), columns, data.quoted, by_position)
        for name in (*train, *held_out)
    }
    first_name, first = next(iter(tables.items()))

    def joined(files: Sequence[str]) -> np.ndarray:
        for name in files:
            if odd := sorted(set(tables[name].names) ^ set(first.names)):
                raise UserError(
                    f"{first_name} and {name} of {data.source} differ in the columns {some(odd)}. Name those that "
                    "they share with data.columns=[a,b]."
                )
        return np.concatenate([tables[f].values[:, list(map(tables[f].names.index, first.names))] for f in files])

    return first._replace(values=joined(list(train))), joined(list(held_out)) if held_out else None


def held_out_mask(values: np.ndarray) -> np.ndarray:
    """Equal rows stay together, unless they are equal by chance: holding out every 6 of a die would bias the model.

    They are equal by chance if shuffling each column on its own leaves at least half as many duplicates.
    """
    count, rng = len(values), np.random.default_rng(0)
    groups = _groups(values)
    duplicates = count - 1 - groups.max()
    if duplicates and 2 * (count - 1 - _groups(rng.permuted(values, axis=0)).max()) >= duplicates:
        groups = np.arange(count)
    wanted = min(MAX_HELD_OUT, max(2, round(HELD_OUT_SHARE * count)))
    return hold_out(groups, rng.permutation(groups.max() + 1), wanted)


def _groups(values: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(values + 0.0).view(f"V{values.itemsize * values.shape[1]}")
    return np.unique(packed.ravel(), return_inverse=True)[1]
