"""Which files and arrays of a source are fields, and of which split. No values are read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgflow.errors import UserError, suggest
from imgflow.images.fields.axes import Shape, infer_axes, sizes, written
from imgflow.images.fields.formats import Array, format_of, opened
from imgflow.images.fields.settings import AUTO, FieldReading
from imgflow.runtime.console import Progress
from imgflow.sources.archives import is_archive
from imgflow.sources.layout import Formats, Layout, read_layout, some
from imgflow.sources.names import Source, find_source
from imgflow.sources.settings import ALL_SUBSETS, Reading
from imgflow.sources.splits import SPLIT_OF, TEST, TRAIN, VALID, split_of, telling_words

HINT = "Give an npy, npz, HDF5 or TIFF file, a folder or zip of them, or a Hugging Face data set id."
FORMATS = Formats(format_of, f"holds no fields. {HINT}", tests=False, alike=True)
SHARD_WORDS = re.compile(r"(?<![a-z])(shard|part|chunk|batch)[-_ ]?\d|\d-of-\d", re.I)


class Name(NamedTuple):
    """An array's name, taken apart: `train/0007/u` is the array `u` of the group `0007` of the training split."""

    split: str | None
    group: str
    role: str

    @classmethod
    def of(cls, name: str) -> "Name":
        parts = name.strip("/").split("/")
        path = "/".join(part for part in parts if not part.isdigit())
        words = re.findall(r"([^/_ -]+)([/_ -]*)", re.sub(r"(?<=[a-zA-Z])(?=Train|Val|Test)", "_", path))
        split = next((found for word, _ in words if (found := split_of(word))), None)
        role = "".join(word + gap for word, gap in words if not split_of(word)).rstrip("/_ -")
        return cls(split, "/".join(filter(str.isdigit, parts)), role if split else path)


class Header(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    axes: str


@dataclass(frozen=True)
class Stack:
    """The fields that one array holds, or several arrays of a file whose channels are joined."""

    file: str
    split: str
    arrays: Sequence[Header]

    @property
    def name(self) -> str:
        return named(self.file, self.arrays[0].name)

    @property
    def shape(self) -> Shape:
        each = [sizes(array.shape, array.axes) for array in self.arrays]
        return (*each[0][:3], sum(shape[3] for shape in each))

    @property
    def is_one_field(self) -> bool:
        return "n" not in self.arrays[0].axes


def named(file: str, array: str) -> str:
    return f"{file}[{array}]" if array else file


def field_source(name: str, reading: Reading) -> Source:
    return find_source(name, reading.subset, HINT)


def field_layout(source: Source, reading: Reading, alike: bool = True) -> Layout:
    """A file's own name can give its split, since any file may hold many fields. So archives are listed first."""
    if reading.splits == "none":
        source = replace(source, subset=source.subset or ALL_SUBSETS)
    formats = replace(FORMATS, alike=alike and not source.subset)
    if any(map(format_of, source.files)) or not any(map(is_archive, source.files)):
        return read_layout(source, formats, reading)
    packed = replace(FORMATS, of=lambda x: "archives" if is_archive(x) else format_of(x) and "fields", single="fields")
    listed = read_layout(replace(source, subset=ALL_SUBSETS), packed, Reading(splits="none"))
    files = sorted([*listed.splits[TRAIN], *listed.others])
    declared = {x: split for holder, split in source.declared.items() for x in files if x.startswith(f"{holder}/")}
    unpacked = replace(source, files=files, fetch=lambda _: Path(), declared=declared)
    return replace(read_layout(unpacked, formats, reading), read=listed.read)


def list_stacks(source: Source, layout: Layout, reading: FieldReading) -> tuple[list[Stack], list[str]]:
    """The stacks, with only the axes that are stated, and the files and arrays that are ignored."""
    stacks, held = [], {}
    with Progress("listing", sum(map(len, layout.splits.values())), "file") as progress:
        for split, file in ((split, file) for split, files in layout.splits.items() for file in files):
            with opened(file, layout.read(file)) as arrays:
                held[file] = {name: array.shape for name, array in arrays.items()}
                for inner, names in _chosen(file, arrays, reading):
                    headers = [_header(file, name, arrays[name], reading) for name in names]
                    stacks.append(Stack(file, inner if split == TRAIN else split, headers))
            progress.advance()
    splits = {stack.split for stack in stacks}
    if TRAIN not in splits:
        found = some([f"{named(file, name)} ({written(x)})" for file in held for name, x in held[file].items()])
        raise UserError(f"{source.name} has no fields to train on, as arrays of N x H x W x C. It holds: {found}.")
    stacks = [
        stack for split in (TRAIN, VALID if VALID in splits else TEST) for stack in stacks if stack.split == split
    ]
    # Beside stacks, a table of numbers is their parameters or their grid.
    if reading.axes == AUTO and _are_mostly_deep(stacks):
        stacks = [stack for stack in stacks if len(stack.arrays[0].shape) > 2]
    used = {(stack.file, array.name) for stack in stacks for array in stack.arrays}
    unused = [named(file, name) for file in held for name in held[file] or [""] if (file, name) not in used]
    return stacks, [*layout.others, *unused]


def _are_mostly_deep(stacks: Sequence[Stack]) -> bool:
    """Whether some arrays have three axes or more, and none that has two is of the size of their fields."""
    shapes = {stack.arrays[0].shape for stack in stacks}
    sides = {shape[i : i + 2] for shape in shapes if len(shape) > 2 for i in range(len(shape) - 1)}
    flat = [stack for stack in stacks if len(stack.arrays[0].shape) == 2]
    return bool(sides) and not sides & shapes and len(flat) <= 2 * (len(stacks) - len(flat))


def _chosen(file: str, arrays: Mapping[str, Array], reading: FieldReading) -> Iterator[tuple[str, list[str]]]:
    """The names of the arrays of each stack in a file, with the split that these names give."""
    parts = defaultdict[tuple[str | None, str], dict[str, str]](dict)
    wanted = [Name.of(name) for name in reading.arrays] if "" not in arrays else []
    roles = [name.role for name in wanted] or _only_role(file, arrays)
    for name in arrays:
        if (parsed := Name.of(name)).role in roles:
            parts[parsed.split, parsed.group].setdefault(parsed.role, name)
    # Naming `x_test` or `0007/u` asks for that array alone.
    only = wanted[0] if wanted else Name(None, "", "")
    kept = [
        (split, part)
        for (split, group), part in parts.items()
        if only.split in (None, TRAIN, split) and only.group in ("", group)
    ]
    alone = reading.splits == "none" or not any(split in (None, TRAIN) for split, _ in kept)
    for split, part in kept or [(only.split, {})] * bool(wanted):
        if absent := [role for role in roles if role not in part]:
            where = f" for its {split} split" if split else ""
            raise UserError(f"{file} has no array {absent[0]}{where}. {suggest(absent[0], list(arrays)[:50])}")
        yield TRAIN if alone or not split else split, [part[role] for role in roles]


def _only_role(file: str, arrays: Mapping[str, Array]) -> list[str]:
    filled = {name: array.shape for name, array in arrays.items() if len(array.shape) > 1 and all(array.shape)}
    shapes = {name: shape for name, shape in filled.items() if len(shape) > 2} or filled
    roles = list(dict.fromkeys(Name.of(name).role for name in shapes))
    if len(roles) > 1:
        raise UserError(
            f"{file} holds several arrays: {some([f'{name} ({written(shape)})' for name, shape in shapes.items()])}. "
            f"Choose one, as with data.arrays=[{roles[0]}], or join some as channels, as with "
            f"data.arrays=[{roles[0]},{roles[1]}]."
        )
    return roles


def _header(file: str, name: str, array: Array, reading: FieldReading) -> Header:
    what, dtype, axes = named(file, name), array.unpacked, array.axes or ""
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        cures = {"c": "its real and imaginary parts as two channels", "V": "each of its members as a channel"}
        cure = cures.get(dtype.kind, "it as a plain array of floats of up to 64 bits, or of integers")
        raise UserError(f"{what} is of the type {dtype}, and fields are real numbers. Save {cure}.")
    if not all(array.shape):
        raise UserError(f"{what} is {written(array.shape)}, so it is empty.")
    if reading.axes != AUTO:
        # Among arrays that are joined, a scalar field needs no axis of channels.
        scalar = len(reading.arrays) > 1 and len(array.shape) < len(reading.axes)
        if len(axes := reading.axes.replace("c", "") if scalar else reading.axes) != len(array.shape):
            raise UserError(f"{what} is {written(array.shape)}, but data.axes={axes} names {len(axes)} axes.")
    return Header(name, array.shape, np.dtype(dtype).name, axes)


def with_axes(stacks: Sequence[Stack], channels: int | None = None) -> list[Stack]:
    """The training split's arrays decide for all that have as many axes."""
    kin = defaultdict[tuple[int, int], list[tuple[Stack, Header]]](list)
    for stack in stacks:
        for i, array in enumerate(stack.arrays):
            if not array.axes:
                kin[i, len(array.shape)].append((stack, array))
    found = {}
    for key, members in kin.items():
        stack, first = members[0]
        shapes = [array.shape for of, array in members if of.split == stack.split]
        shards = bool(SHARD_WORDS.search(stack.file.rpartition("/")[2]))
        each = channels if len(stack.arrays) == 1 else 1 if channels == len(stack.arrays) else None
        found[key] = infer_axes(named(stack.file, first.name), shapes, shards, each)

    def settled(stack: Stack) -> Stack:
        arrays = [x._replace(axes=x.axes or found[i, len(x.shape)]) for i, x in enumerate(stack.arrays)]
        if len({(sizes(x.shape, x.axes)[:3], sizes(x.shape[:1], x.axes[0])[0]) for x in arrays}) > 1:
            listed = ", ".join(f"{x.name} ({written(x.shape)})" for x in arrays)
            raise UserError(f"{listed} of {stack.file} can't be joined as channels: they differ in number or size.")
        return replace(stack, arrays=arrays)

    return [settled(stack) for stack in stacks]


def require_one_data_set(source: Source, stacks: Sequence[Stack], reading: Reading) -> None:
    """Shards differ in their numbers alone. Stacks called x and y are more likely inputs and outputs."""
    files = {stack.file for stack in stacks if stack.split == TRAIN and not stack.is_one_field}
    words = (telling_words(re.sub(r"\d", "", Path(file).stem)) for file in files)
    if len({frozenset(telling).difference(SPLIT_OF) for telling in words}) > 1:
        field_layout(source, reading, alike=False)
