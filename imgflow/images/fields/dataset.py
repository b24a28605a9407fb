"""A data set of fields as one array of floats: read once, cached, and memory-mapped."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.dataset import MAX_VALIDATION, subset
from imgflow.images.fields.axes import counted, described, sizes
from imgflow.images.fields.listing import (
    Header,
    Stack,
    field_layout,
    field_source,
    list_stacks,
    named,
    require_one_data_set,
    with_axes,
)
from imgflow.images.fields.reading import read_stacks
from imgflow.images.fields.settings import AUTO, FieldData, FieldReading
from imgflow.models.codecs import Standardised
from imgflow.runtime.cache import cached
from imgflow.runtime.console import Progress
from imgflow.runtime.files import fingerprint, read_json, write_json
from imgflow.sources.layout import summarise
from imgflow.sources.names import Source
from imgflow.sources.splits import TRAIN

CACHE_VERSION = 1
LARGEST = 1e150  # beyond it, squares overflow


@dataclass(frozen=True)
class FieldSet:
    pixels: np.ndarray  # N x H x W x C in the source's units: the training split, and then the validation split
    count: int  # of the training split
    codec: Standardised
    content: str  # a hash of the training split's values
    names: list[str] | None  # of each row's file, if a file is one field
    channels: list[str]
    ignored: list[str]
    data: FieldData
    key: str  # in the cache
    groups: np.ndarray  # exact duplicates share a number, also across the splits
    extremes: list[list[float]]  # each channel's least and greatest value
    stacks: list[Stack]
    rows: np.ndarray  # the place of each row of `pixels` among all the fields of the stacks

    @property
    def summary(self) -> str:
        _, height, width, channels = self.pixels.shape
        kind = f"fields of {height}x{width} with {counted(channels, 'channel')}, {self.codec.dtype}"
        return f"{kind}; ignored: {summarise(self.ignored)}" if self.ignored else kind

    @property
    def findings(self) -> list[str]:
        """The lines of `imgflow prepare`."""
        channels = zip(self.channels, self.codec.mean, self.codec.std, self.extremes, strict=True)
        return [
            f"axes        {', '.join(dict.fromkeys(array.axes for stack in self.stacks for array in stack.arrays))}",
            *(
                f"{f'channel {name}':<11} mean {mean:g}, spread {std:g}, min {least:g}, max {most:g}"
                for name, mean, std, (least, most) in channels
            ),
            f"duplicates  {self.count - len(np.unique(self.groups[: self.count])):,} exact",
            f"ignored     {summarise(self.ignored, 50)}",
        ]


def load_fields(data: FieldData) -> FieldSet:
    source = field_source(data.source, data)
    key = fingerprint(CACHE_VERSION, source.stamp(), data.changed(FieldReading), data.limit)
    folder = cached("fields", key, lambda partial: _build(source, data, partial))
    found, rows = read_json(folder / "fields.json"), np.load(folder / "rows.npy")
    stacks = [Stack(file, split, [Header(*x) for x in arrays]) for file, split, arrays in found.pop("stacks")]
    by_file = all(stack.is_one_field for stack in stacks) and len({stack.file for stack in stacks}) == len(stacks)
    return FieldSet(
        np.memmap(folder / "pixels.raw", _stored_type(stacks), "r", shape=(len(rows), *stacks[0].shape[1:])),
        codec=Standardised(**found.pop("codec")),
        names=[stacks[row].file for row in rows] if by_file else None,
        channels=_channel_names(stacks[0], data),
        data=data,
        key=key,
        groups=np.load(folder / "groups.npy"),
        stacks=stacks,
        rows=rows,
        **found,
    )


def _stored_type(stacks: Sequence[Stack]) -> np.dtype:
    return np.promote_types(stacks[0].arrays[0].dtype, np.float32)


def _channel_names(stack: Stack, data: FieldData) -> list[str]:
    if len(stack.arrays) == 1:
        return [str(i) for i in range(stack.shape[3])]
    counts = {name: sizes(x.shape, x.axes)[3] for name, x in zip(data.arrays, stack.arrays, strict=True)}
    return [f"{name}[{i}]" if count > 1 else name for name, count in counts.items() for i in range(count)]


def _build(source: Source, data: FieldData, folder: Path) -> None:
    layout = field_layout(source, data)
    listed, ignored = list_stacks(source, layout, data)
    stacks = with_axes(listed)
    require_one_data_set(source, stacks, data)
    _require_alike(stacks, data)
    starts = np.cumsum([0, *(stack.shape[0] for stack in stacks)])
    total = sum(stack.shape[0] for stack in stacks if stack.split == TRAIN)
    train = subset(total, data.limit)
    rows = np.r_[train, total + subset(starts[-1] - total, min(data.limit or MAX_VALIDATION, MAX_VALIDATION))]
    parts = zip(stacks, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False)
    chosen = [(stack, part - start) for stack, start, part in parts if len(part)]
    digests, extremes = bytearray(), np.array([[np.inf], [-np.inf]]).repeat(stacks[0].shape[3], 1)

    def stored() -> Iterator[np.ndarray]:
        """Writes all the chunks, and gives those of the training split."""
        with (folder / "pixels.raw").open("wb") as file, Progress("reading", len(rows), "field") as progress:
            for stack, chunk in read_stacks(layout, chosen):
                file.write((values := np.ascontiguousarray(chunk, _stored_type(stacks))).data)
                digests.extend(b"".join(hashlib.sha256(field.data).digest()[:16] for field in values))
                progress.advance(len(values))
                if stack.split == TRAIN:
                    # NumPy reduces slowly along a short last axis.
                    wide = values.reshape(-1, values.shape[2] * values.shape[3])
                    np.minimum(extremes[0], wide.min(0).reshape(values.shape[2:]).min(0), out=extremes[0])
                    np.maximum(extremes[1], wide.max(0).reshape(values.shape[2:]).max(0), out=extremes[1])
                    if np.abs(extremes).max() > LARGEST:
                        raise UserError(f"{stack.name} has values beyond {LARGEST:g}. Save them in larger units.")
                    yield values

    codec = Standardised.of(stored(), stacks[0].arrays[0].dtype)
    _, first, inverse = np.unique(np.frombuffer(digests, "V16"), return_index=True, return_inverse=True)
    np.save(folder / "groups.npy", np.argsort(np.argsort(first))[inverse])
    np.save(folder / "rows.npy", rows)
    found = {
        "count": len(train),
        "codec": asdict(codec),
        "content": fingerprint(hashlib.sha256(digests[: 16 * len(train)]).hexdigest(), stacks[0].shape[1:]),
        "ignored": ignored,
        "extremes": extremes.T.tolist(),
        "stacks": [(stack.file, stack.split, stack.arrays) for stack in stacks],
    }
    write_json(folder / "fields.json", found)


def _require_alike(stacks: Sequence[Stack], data: FieldData) -> None:
    first = stacks[0]
    if len(stacks) == 1 and first.is_one_field and data.axes == AUTO:
        raise UserError(
            f"{first.name} is {described(first.shape, 'nhwc')}, and training needs many. Stack them as N x H x W x C, "
            "name a folder of them, or set data.axes= if these are many. For a table of samples, use recipe=points."
        )
    for stack in stacks:
        if stack.shape[1:] != first.shape[1:]:
            raise UserError(
                f"{first.name} is {described(first.shape, 'nhwc')}, but {stack.name} is "
                f"{described(stack.shape, 'nhwc')}. Fields are never resized: crop them to one size."
            )
        for array in stack.arrays:
            if array.dtype != first.arrays[0].dtype:
                raise UserError(
                    f"{first.name} is {first.arrays[0].dtype}, but {named(stack.file, array.name)} is "
                    f"{array.dtype}. Save them in one type, and check that their units agree."
                )
