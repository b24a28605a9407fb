"""The numbers that go with each field, from the arrays beside it or from a table of metadata."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from imgflow.errors import UserError, suggest
from imgflow.images.fields.axes import counted, written
from imgflow.images.fields.dataset import FieldSet
from imgflow.images.fields.formats import Array, opened
from imgflow.images.fields.listing import Name, Stack, field_layout, field_source, named
from imgflow.sources.layout import Layout, some
from imgflow.sources.metadata import NAME_COLUMNS, describing, is_metadata, read_metadata
from imgflow.sources.numbers import number, read_numbers
from imgflow.sources.splits import TRAIN
from imgflow.sources.tables import Wanted, plain, read_table


def values_of(fields: FieldSet, columns: Sequence[str]) -> np.ndarray:
    """float64, with a row for each row of `fields.pixels`. An array of a column's name comes before a table."""
    source, stacks = field_source(fields.data.source, fields.data), fields.stacks
    layout = field_layout(source, fields.data)
    with opened(stacks[0].file, layout.read(stacks[0].file)) as arrays:
        held = [Name.of(name).role for name, array in arrays.items() if name and len(array.shape) < 3]
    in_arrays = [column for column in columns if Name.of(column).role in held]
    found = dict(zip(in_arrays, _from_arrays(stacks, layout, in_arrays).T, strict=True)) if in_arrays else {}
    if rest := [column for column in columns if column not in found]:
        tables = describing(layout.others, (stack.file for stack in stacks))
        if not tables and source.path and source.path.is_file():
            folder = source.path.parent
            tables = sorted(file.name for file in folder.iterdir() if is_metadata(file.name))
            layout = Layout({}, tables, lambda name: str(folder / name))
        if not tables:
            hint = f" {suggest(rest[0], set(held))}" if held else ""
            raise UserError(
                f"{source.name} has no values called {rest[0]}: neither an array with a number for each field, nor a "
                f"metadata.csv beside the fields.{hint}"
            )
        read = _by_file_name if _names_files(tables[0], layout, fields.data.quoted) else _by_order
        found |= zip(rest, read(stacks, tables, layout, rest, fields.data.quoted).T, strict=True)
    return np.stack([found[column] for column in columns], 1)[fields.rows]


def using(fields: FieldSet, columns: Sequence[str]) -> FieldSet:
    """The same fields, without the arrays and tables that give `columns` among what is ignored."""
    roles = {name: Name.of(name.partition("[")[2][:-1]).role for name in fields.ignored}
    wanted = {Name.of(column).role for column in columns}
    tables = describing(roles, (stack.file for stack in fields.stacks)) if wanted - set(roles.values()) else []
    return replace(fields, ignored=[name for name, role in roles.items() if role not in wanted and name not in tables])


def _from_arrays(stacks: Sequence[Stack], layout: Layout, columns: Sequence[str]) -> np.ndarray:
    parts = []
    for file, of_file in groupby(stacks, lambda stack: stack.file):
        with opened(file, layout.read(file)) as arrays:
            names = {Name.of(name): name for name in arrays}
            parts += [np.stack([_array(stack, x, names, arrays) for x in columns], 1) for stack in of_file]
    return np.concatenate(parts)


def _array(stack: Stack, column: str, names: Mapping[Name, str], arrays: Mapping[str, Array]) -> np.ndarray:
    """One number serves all of a stack, and one for each trajectory all of its steps."""
    first, count = stack.arrays[0], stack.shape[0]
    wanted = Name.of(first.name)._replace(role=Name.of(column).role)
    if not (name := names.get(wanted) or (wanted.split == TRAIN and names.get(wanted._replace(split=None)))):
        raise UserError(f"{stack.file} has no array {column} for the fields of {stack.name}. Add one.")
    array, what = arrays[name], named(stack.file, name)
    if array.dtype.kind not in "fiub":
        raise UserError(f"{what} is of the type {array.dtype}. Save it as real numbers.")
    length, *others = array.shape or (1,)
    if others not in ([], [1]) or length not in (1, count, first.shape[0] if first.axes[0] == "n" else count):
        raise UserError(
            f"{what} is {written(array.shape)}, but needs one number for each of {counted(count, 'field')}."
        )
    stored = array.read(0, length).ravel()
    if (bad := ~np.isfinite(stored) | np.isin(stored, array.missing)).any():
        raise UserError(f"{what} has no value at {bad.argmax()} (counted from 0), but {stored[bad][0]}. Fill it in.")
    return array.in_units(stored).astype(np.float64).repeat(count // length)


def _names_files(table: str, layout: Layout, quoted: bool | None) -> bool:
    named_by = Wanted(lambda names: {"": 0} if set(map(plain, names)) & set(NAME_COLUMNS) else None, lambda _: "")
    try:
        return bool(next(read_table(table, layout.read(table), named_by, quoted), True))
    except UserError as error:
        if str(error):
            raise
        return False


def _by_file_name(
    stacks: Sequence[Stack], tables: list[str], layout: Layout, columns: Sequence[str], quoted: bool | None
) -> np.ndarray:
    """All the fields of a file share its row."""
    found = read_metadata([stack.file for stack in stacks], tables, layout.read, set(map(plain, columns)), quoted)
    if absent := [stack.file for stack in stacks if stack.file not in found.rows]:
        raise UserError(f"{some(tables, 3)} has no row for {some(absent, 5)}. Give each file a row, by its file_name.")
    if absent := [column for column in columns if plain(column) not in found.columns]:
        raise UserError(f"{some(tables, 3)} has no column {absent[0]}. {suggest(absent[0], found.columns)}")

    def numbers(file: str) -> Iterator[float]:
        for column in columns:
            cell = found.rows[file].get(plain(column))
            try:
                yield number(cell)
            except ValueError:
                raise UserError(
                    f"{some(tables, 3)} has {cell or ''!r} as the {column} of {file}. Write one finite number, as in "
                    "-1234.5, in one row for each file."
                ) from None

    return np.array([list(numbers(stack.file)) for stack in stacks]).repeat([stack.shape[0] for stack in stacks], 0)


def _by_order(
    stacks: Sequence[Stack], tables: list[str], layout: Layout, columns: Sequence[str], quoted: bool | None
) -> np.ndarray:
    parts, taken = [], set[str]()
    for stack in stacks:
        table = max(describing(tables, [stack.file]), key=lambda name: name.count("/"), default=None)
        if table is None or table in taken or stack.is_one_field:
            raise UserError(
                f"{table or tables[0]} has no column called file_name, so no row goes with {stack.name}. Add that "
                "column. Rows are matched by their order only where a folder has one table and one stack of fields."
            )
        taken.add(table)
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(content := layout.read(table), bytes):
                (path := Path(folder, Path(table).name)).write_bytes(content)
            parts.append(read_numbers(path if isinstance(content, bytes) else Path(content), columns, quoted).values)
        if len(parts[-1]) != stack.shape[0]:
            rows, fields = counted(len(parts[-1]), "row"), counted(stack.shape[0], "field")
            raise UserError(f"{table} has {rows}, but {stack.name} has {fields}. Give each field one row, in order.")
    return np.concatenate(parts)
