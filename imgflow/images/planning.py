"""From what a user asks for to the outputs: their names, and the way to make them."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from posixpath import splitext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.conditions import PictureCondition
from imgflow.images.data.partners import match_names
from imgflow.images.editor import Editor
from imgflow.images.options import Outputs, SampleOptions
from imgflow.images.tiles import corners
from imgflow.models.conditions import Values
from imgflow.models.given import read_given
from imgflow.models.trained import check_count
from imgflow.runtime.console import say
from imgflow.sources.names import listed_paths

if TYPE_CHECKING:
    from imgflow.images.model import ImageModel

MAX_OUTPUT_PIXELS = 2**26
Named = Iterator[tuple[str, Tensor]]  # each C x H x W


def plan_outputs(model: "ImageModel", options: SampleOptions, default: int) -> Outputs:
    """`default` is the number of samples that take no input."""
    each = check_count(1 if options.n is None else options.n, options.seed)
    if options.input is None and (options.edits or options.edit.fit is not None):
        raise UserError("strength=, mask=, between= and fit= work on pictures. Name them with input=.")
    if options.edits or (isinstance(model.condition, PictureCondition) and options.input is not None):
        return _from_pictures(model, options, each)
    if options.input is not None and "condition" not in model.conditions:
        raise UserError("This model has no condition, so it takes input= only with strength=, mask= or between=.")
    count = (options.n or default) if options.noise is None else count_of(options.noise, model.inputs.shape)
    given, names = options.input, [f"{number:06d}" for number in range(count)]
    if isinstance(model.condition, Values) and given is not None:
        table = read_given("input", given, model.condition.columns)
        given, names = table.repeat_interleave(each, 0), _numbered([f"{i:06d}" for i in range(len(table))], each)
        if options.noise is not None and count != len(names):
            raise UserError(f"noise= must have a row for each of the {len(names)} outputs.")

    def make(rows: range, sampling: Sampling) -> Iterator[Tensor]:
        job = model.for_job(sampling, len(rows))
        return map(job.pictures, job.generate(rows, sampling, options.seed, options.noise, options.label, given))

    return Outputs(names, make)


def count_of(batch: Tensor, shape: tuple[int, ...]) -> int:
    if batch.shape[1:] != shape or not len(batch):
        raise UserError(f"This model takes N x {' x '.join(map(str, shape))}, not {list(batch.shape)}.")
    return len(batch)


def _from_pictures(model: "ImageModel", options: SampleOptions, each: int) -> Outputs:
    """The inputs are read twice: once to find every mistake before the long work, and once as they are needed."""
    editor = Editor(model, options)
    fit = editor.fitted_sides
    read = partial(model.read, as_input=editor.reads_condition, fit=fit)
    inputs = partial(_named, options.input, read, editor.channels, model.codec.takes, "input")
    found = [(name, tuple(picture.shape[1:])) for name, picture in inputs()]
    names = _output_names([name for name, _ in found])
    if fit and any(sides != fit for _, sides in found):
        raise UserError(f"For this, input= must be {fit[0]}x{fit[1]}. Only files of pictures are scaled to fit.")
    sizes = {(sides[0] * editor.factor, sides[1] * editor.factor) for _, sides in found}
    _check_sizes(sizes, model.shape[1:], editor.factor)
    masks = _masks(model, options.mask, found, fit) if options.mask is not None else None

    if count := options.edit.between:
        if len(found) != 2:
            raise UserError(f"between= takes two inputs, and got {len(found)}. Write input=[a.png,b.png], or a folder.")
        ends = torch.stack([picture for _, picture in inputs()])
        between = "-".join(name.rpartition("/")[2] for name in names)
        return Outputs(_numbered([between], count), partial(editor.between, ends))

    def make(rows: range, sampling: Sampling) -> Iterator[Tensor]:
        def needed() -> Iterator[tuple[int, Tensor]]:
            for i, (_, picture) in islice(enumerate(inputs()), rows.start // each, math.ceil(rows.stop / each)):
                yield from ((row, picture) for row in range(i * each, (i + 1) * each) if row in rows)

        job = Editor(model.for_job(sampling, len(rows)), options)
        for (shape, _), alike in groupby(needed(), lambda item: (item[1].shape, item[1].dtype)):
            at_once = max(1, model.batch_size * model.shape[1] * model.shape[2] // (shape[1:].numel() * job.factor**2))
            while batch := dict(islice(alike, at_once)):
                holes = torch.stack([masks(row // each) for row in batch]) if masks else None
                yield job(torch.stack(list(batch.values())), holes, range(min(batch), max(batch) + 1), sampling)

    return Outputs(_numbered(names, each), make, len(sizes))


def _named(
    given: Any,
    read: Callable[[str], Iterator[tuple[str, np.ndarray]]],
    channels: int,
    takes: Callable[[Tensor], bool],
    key: str,
) -> Named:
    """From files, or from an array of N x C x H x W."""
    if isinstance(given, Tensor | np.ndarray):
        batch = torch.as_tensor(given).cpu()
        if batch.ndim != 4 or batch.shape[1] != channels or not len(batch) or not takes(batch):
            raise UserError(f"{key}= must be a path, or N x {channels} x H x W of the data's type, such as uint8.")
        if not batch.double().isfinite().all():
            raise UserError(f"{key}= holds numbers that are not finite.")
        yield from ((f"{row:06d}", picture) for row, picture in enumerate(batch))
        return
    for path in given if isinstance(given, list | tuple) else listed_paths(os.fspath(given)):
        yield from ((name, torch.from_numpy(np.array(pixels)).movedim(2, 0)) for name, pixels in read(os.fspath(path)))


def _check_sizes(sizes: set[tuple[int, int]], tile: Sequence[int], factor: int) -> None:
    height, width = max(sizes, key=lambda sides: sides[0] * sides[1])
    if height * width > MAX_OUTPUT_PIXELS:
        raise UserError(f"An output would be {height}x{width}, over the limit of {MAX_OUTPUT_PIXELS:,} pixels.")
    if (tiles := len(corners((height, width), tile, factor))) > 1:
        say(f"An output of {height}x{width} is made in {tiles:,} tiles of {tile[0]}x{tile[1]}.")


def _masks(
    model: "ImageModel", given: Any, inputs: list[tuple[str, tuple[int, ...]]], fit: tuple[int, int] | None
) -> Callable[[int], Tensor]:
    """The holes of each input: one mask for all, or one of the same name for each. They are kept as bits."""
    masks, names = [], []
    for name, mask in _named(given, partial(model.read_masks, fit=fit), 1, lambda _: True, "mask"):
        holes = mask >= 128 if mask.dtype == torch.uint8 and mask.max() > 1 else mask > 0.5
        masks.append((np.packbits(holes.numpy()), tuple(holes.shape[1:])))
        names.append(name)
    if not any(bits.any() for bits, _ in masks):
        raise UserError("mask= has no white, so nothing would be filled. White marks the holes, and black is kept.")
    rows: Any = [0] * len(inputs) if len(masks) == 1 else match_names([name for name, _ in inputs], names, "mask=")[0]
    for (name, sides), row in zip(inputs, rows, strict=True):
        if masks[row][1] != sides:
            sizes = ("{}x{}".format(*masks[row][1]), "{}x{}".format(*sides))
            raise UserError(f"The mask {names[row]} is {sizes[0]}, and its input {name} is {sizes[1]}.")

    def holes_of(index: int) -> Tensor:
        bits, sides = masks[rows[index]]
        return torch.from_numpy(np.unpackbits(bits, count=sides[0] * sides[1])).view(1, *sides).bool()

    return holes_of


def _output_names(names: Sequence[str]) -> list[str]:
    """Inside the output folder, and all different, also where the file system ignores case."""
    names = ["/".join(part for part in name.replace("\\", "/").split("/") if part.strip(".:")) for name in names]
    for unique in ([splitext(name)[0] for name in names], names):
        if max(Counter(map(str.casefold, unique)).values()) == 1:
            return unique
    return [f"{number:06d}-{Path(name).stem}" for number, name in enumerate(names)]


def _numbered(names: Sequence[str], each: int) -> list[str]:
    digits = len(str(each - 1))
    return [f"{name}-{number:0{digits}d}" if each > 1 else name for name in names for number in range(each)]
