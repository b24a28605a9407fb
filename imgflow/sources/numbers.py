"""A table of numbers, from CSV, TSV, JSON, JSONL, parquet or `.npy`. A cell that is no number is named by its place."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgflow.errors import UserError, first_line, suggest
from imgflow.sources import limits
from imgflow.sources.cells import MISSING, Place, number, parse_columns
from imgflow.sources.headers import INDEX_NAMES, default_names, find_header
from imgflow.sources.layout import some
from imgflow.sources.tables import Parquet, json_records, read_lines, split_lines, table_format

__all__ = ["Table", "array_table", "may_hold_numbers", "number", "numbers_format", "read_numbers"]

Columns = Sequence[str] | None


class Table(NamedTuple):
    names: list[str]
    values: np.ndarray  # float64, N x len(names)
    named: bool = True  # False if the file has no header. Its columns are then x0, x1, ...
    others: Sequence[str] = ()  # the file's columns that were not read


class _Cells(NamedTuple):
    table: Table  # with NaN where a cell is no number
    place: Place
    cell: Callable[[int, int], Any]  # as the file has it


def numbers_format(name: str) -> str | None:
    return "npy" if name.lower().endswith(".npy") else table_format(name)


def may_hold_numbers(path: Path) -> bool:
    """By a quick look, which tells a table from an array or a parquet file of pictures."""
    kind = numbers_format(path.name) if path.is_file() else None
    if kind == "parquet":
        types = Parquet(str(path), str(path), limits.ANY_TEXT).schema.types
        return not any(pa.types.is_nested(t) or t in (pa.binary(), pa.large_binary()) for t in types)
    return _load_array(path).ndim <= 2 if kind == "npy" else bool(kind)


def read_numbers(path: Path, columns: Columns = None, quoted: bool | None = None, by_position: bool = False) -> Table:
    """These `columns`, in this order, or else all but an unnamed index.

    With `by_position`, a file without a header that has as many columns is taken to hold just these.
    """
    kind = numbers_format(path.name)
    if not path.is_file():
        raise UserError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if not kind:
        raise UserError(f"{path} is not a table. Save it as CSV, TSV, JSONL, parquet or .npy.")
    if kind == "npy":
        return array_table(str(path), _load_array(path), columns, by_position)
    choice = _Choice(str(path), columns, by_position)
    if kind in ("csv", "tsv"):
        return _checked(choice, _delimited(choice, quoted))
    return _checked(choice, _parquet(choice) if kind == "parquet" else _json(choice))


def array_table(name: str, array: np.ndarray, columns: Columns = None, by_position: bool = False) -> Table:
    """From N or N x k numbers, or from N records with named fields."""
    choice, fields = _Choice(name, columns, by_position), array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)) or not array.size:
        raise UserError(f"{name} has the shape {array.shape}. A table is N x k numbers, with N and k at least 1.")
    parts = [array[field] for field in fields] if fields else list(array.reshape(len(array), -1).T)
    positions, table = choice.among(list(fields or default_names(len(parts))), bool(fields))
    chosen = [parts[i] for i in positions]
    values = [part if part.dtype.kind in "biuf" and part.ndim == 1 else np.full(len(part), np.nan) for part in chosen]
    table = table._replace(values=np.stack(values, 1).astype(np.float64))
    return _checked(choice, _Cells(table, lambda i: f"Row {i} of {name} (from 0)", lambda i, j: chosen[j][i]))


class _Choice(NamedTuple):
    file: str
    columns: Columns
    by_position: bool

    def among(self, names: Sequence[str], named: bool = True) -> tuple[list[int], Table]:
        """The positions of the columns to read, and their table, as yet with no values."""
        if self.by_position and self.columns and not named and len(names) == len(self.columns):
            names = names if set(names) == set(self.columns) else self.columns
        wanted = list(self.columns or [name for name in names if name not in INDEX_NAMES])
        if not wanted:
            raise UserError(f"{self.file} has no named columns.")
        for name in wanted:
            if name not in names:
                hint = suggest(name, names) if named else f"It has no header, so its columns are {some(names)}."
                raise UserError(f"{self.file} has no column {name}. {hint}")
            if names.count(name) > 1:
                raise UserError(f"{self.file} has two columns called {name}. Rename one.")
        others = [name or "(unnamed)" for name in names if name not in wanted]
        return [names.index(name) for name in wanted], Table(wanted, np.empty(0), named, others)


def _load_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is cut short, or is not an .npy array of numbers ({first_line(error)}).") from None


def _delimited(choice: _Choice, quoted: bool | None) -> _Cells:
    name = choice.file
    lines = list(read_lines(name, name, limits.MAX_PLAIN_LINE))
    separator, offset, names, named = find_header(name, lines, choice.columns or ())
    positions, table = choice.among(names, named)
    # Beside semicolons and tabs, a point may part thousands, which takes a look at the whole table.
    if separator in ", " and (clean := _clean(lines[offset:], separator, len(names))) is not None:
        return _Cells(table._replace(values=clean[:, positions]), str, max)
    numbers, columns = [], [list[str]() for _ in positions]
    for line, row in split_lines(name, lines, offset, separator, [column or "index" for column in names], quoted):
        if not any(map(str.strip, row)) and (len(names) > 1 or not row):
            continue
        if len(row) < len(names) and (len(row) <= max(positions) or not choice.columns):
            raise UserError(
                f"Line {line} of {name} ({lines[line - 1].strip()[:60]!r}) has {len(row)} of the table's "
                f"{len(names)} cells. Complete the line, or remove it."
            )
        if not named or row != names:
            numbers.append(line)
            for cells, position in zip(columns, positions, strict=True):
                cells.append(row[position])
    return _from_text(table, columns, lambda i: f"Line {numbers[i]} of {name}", None if separator == ";" else ".")


def _clean(lines: list[str], separator: str, width: int) -> np.ndarray | None:
    """NumPy's reading, if every cell is a plain number. It is several times as fast, but can't say what is wrong."""
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        values = np.loadtxt(lines, delimiter=separator.strip() or None, comments=None, ndmin=2)
        return values if values.shape[1] == width and np.isfinite(values).all() else None
    return None


def _json(choice: _Choice) -> _Cells:
    records = dict(json_records(choice.file, choice.file))
    _, table = choice.among(list({name: None for record in records.values() for name in record}))
    columns = [
        ["" if (cell := row.get(name)) is None else str(cell) for row in records.values()] for name in table.names
    ]
    return _from_text(table, columns, lambda i: f"{list(records)[i].capitalize()} of {choice.file}", ".")


def _from_text(table: Table, columns: Sequence[Sequence[str]], place: Place, usual_mark: str | None) -> _Cells:
    arrays = {name: pa.array(cells, pa.large_string()) for name, cells in zip(table.names, columns, strict=True)}
    return _Cells(table._replace(values=parse_columns(arrays, place, usual_mark)), place, lambda i, j: columns[j][i])


def _parquet(choice: _Choice) -> _Cells:
    file = Parquet(choice.file, choice.file, limits.ANY_PICTURES)
    _, table = choice.among(file.schema.names)
    batches = list(file.batches(table.names, 2**16))
    columns = [pa.chunked_array([b[name] for b in batches], file.schema.field(name).type) for name in table.names]

    def place(row: int) -> str:
        return f"Row {row} of {choice.file} (from 0)"

    def values(name: str, column: Any) -> np.ndarray:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return parse_columns({name: column.cast(pa.large_string())}, place, ".")[:, 0]
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
        return np.full(len(column), np.nan)

    stacked = np.stack(list(map(values, table.names, columns)), 1)
    return _Cells(table._replace(values=stacked), place, lambda i, j: columns[j][i].as_py())


def _checked(choice: _Choice, cells: _Cells) -> Table:
    table = cells.table
    if not len(table.values):
        raise UserError(f"{choice.file} has a header and no rows.")
    if not (bad := ~np.isfinite(table.values)).any():
        return table
    no_numbers = bad.all(0) & (len(bad) > 1)
    row, column = (0, int(no_numbers.argmax())) if no_numbers.any() else map(int, np.argwhere(bad)[0])
    text = "" if (cell := cells.cell(row, column)) is None else str(cell).strip()
    found = f"{cells.place(row)} has {repr(text[:40]) if text else 'no value'} in the column {table.names[column]}"
    if no_numbers.any():
        cure = "Recode it as numbers."
        if not choice.columns and (rest := [n for n, gone in zip(table.names, no_numbers, strict=True) if not gone]):
            cure = f"Recode it as numbers, or leave it out with data.columns=[{some(rest, 30).replace(', ', ',')}]."
        raise UserError(f"{found}, which holds no numbers. {cure}")
    count = f"{bad.any(1).sum():,} of the {len(bad):,} rows"
    cure = "Fill in the value" if text.lower() in MISSING else "Write a finite number, as in -1234.5"
    raise UserError(f"{found}. {cure}, or remove the row. A number is lacking in {count}.")
