"""The values of fields, a few megabytes at a time, each checked."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from imgflow.errors import UserError
from imgflow.images.fields.axes import arranged, counted, described
from imgflow.images.fields.formats import Array, opened
from imgflow.images.fields.listing import Header, Stack, field_layout, field_source, list_stacks, named, with_axes
from imgflow.images.fields.settings import FieldReading
from imgflow.runtime.console import say
from imgflow.sources.layout import Layout, summarise

CHUNK_VALUES, MOST_BLOCK_VALUES = 2**18, 2**25
EXACT_INTEGERS = 2**53


def read_fields(source: str, reading: FieldReading, channels: int) -> Iterator[tuple[str, np.ndarray]]:
    """Every field of every split, with its name, as H x W x C in its own type and size."""
    reading = replace(reading, splits="none")
    layout = field_layout(found := field_source(source, reading), reading)
    listed, ignored = list_stacks(found, layout, reading)
    stacks = [with_axes([stack], channels)[0] for stack in listed]
    for stack in stacks:
        if stack.shape[3] != channels:
            what = described(stack.shape, "nhwc")
            raise UserError(f"{stack.name} is {what}, but the model takes {counted(channels, 'channel')}.")
    if ignored:
        say(f"Ignored in {source}: {summarise(ignored)}.")
    in_file, done = Counter(stack.file for stack in stacks), Counter[str]()
    for stack, chunk in read_stacks(layout, [(stack, np.arange(stack.shape[0])) for stack in stacks]):
        for field in chunk:
            alone = stack.is_one_field and in_file[stack.file] == 1
            yield stack.file if alone else f"{stack.file.rpartition('.')[0]}/{done[stack.file]:06d}", np.array(field)
            done[stack.file] += 1


def read_stacks(layout: Layout, chosen: list[tuple[Stack, np.ndarray]]) -> Iterator[tuple[Stack, np.ndarray]]:
    """Some rows of each stack, which are in order, in chunks of N x H x W x C."""
    for file, parts in groupby(chosen, lambda part: part[0].file):
        with opened(file, layout.read(file)) as arrays:
            for stack, rows in parts:
                yield from ((stack, chunk) for chunk in _chunks(stack, arrays, rows))


def _chunks(stack: Stack, arrays: Mapping[str, Array], rows: np.ndarray) -> Iterator[np.ndarray]:
    first, count = stack.arrays[0], stack.shape[0]
    # An array is cut only along its first axis, of which a step can hold several fields.
    length = first.shape[0] if first.axes[0] == "n" else 1
    fields, values = count // length, math.prod(stack.shape) // length
    block = max(1, min(arrays[first.name].block, MOST_BLOCK_VALUES // values))
    step, few = block * max(1, CHUNK_VALUES // (values * block)), max(1, CHUNK_VALUES * fields // values)
    for wanted in np.split(rows, np.flatnonzero(np.diff(rows // (step * fields))) + 1):
        start, stop = int(wanted[0]) // fields, int(wanted[-1]) // fields + 1
        stored = [
            arranged(arrays[x.name].read(*((start, stop) if x.axes[0] == "n" else (0, x.shape[0]))), x.axes)
            for x in stack.arrays
        ]
        for at in range(0, len(wanted), few):
            some = wanted[at : at + few]
            parts = [
                _checked(stack.file, header, arrays[header.name], part[some - start * fields], some)
                for header, part in zip(stack.arrays, stored, strict=True)
            ]
            yield np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


def _checked(file: str, header: Header, array: Array, stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    def refuse(wrong: np.ndarray, why: str) -> None:
        if wrong.any():
            n, h, w, c = place = np.unravel_index(wrong.argmax(), wrong.shape)
            field = f"field {rows[n]}, " if "n" in header.axes else ""
            value = "NaN" if np.isnan(stored[place]) else str(stored[place]).replace("inf", "infinity")
            where = f"{field}row {h}, column {w}, channel {c} (counted from 0)"
            raise UserError(f"{named(file, header.name)} has {value} at {where}{why}")

    cure = "Fill in such values, or leave out the fields that have them."
    if stored.dtype.kind == "f":
        refuse(~np.isfinite(stored), f". {cure}")
    if array.missing:
        refuse(np.isin(stored, array.missing), f", which the file uses to mark a missing value. {cure}")
    if stored.dtype.kind in "iu" and stored.dtype.itemsize == 8:
        large = (stored > EXACT_INTEGERS) | (stored < -EXACT_INTEGERS)
        refuse(large, ", which float64 can't hold exactly. Subtract an offset, or save the fields as floats.")
    return array.in_units(stored)
