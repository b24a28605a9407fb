"""Which axes of an array count fields (n), rows (h), columns (w) and channels (c)."""

import math
from collections.abc import Sequence

import numpy as np

from imgflow.errors import UserError

Shape = tuple[int, ...]
READINGS = {2: ["hw"], 3: ["nhw", "hwc", "chw"], 4: ["nhwc", "nchw"], 5: ["nnhwc", "nnchw"]}
FEW_CHANNELS, MANY_CHANNELS, LEAST_SIDE, MOST_ASPECT = 16, 256, 4, 8


def sizes(shape: Shape, axes: str) -> Shape:
    """N, H, W and C."""
    return tuple(math.prod(size for size, axis in zip(shape, axes, strict=True) if axis == x) for x in "nhwc")


def arranged(values: np.ndarray, axes: str) -> np.ndarray:
    """As N x H x W x C."""
    order = sorted(range(len(axes)), key=lambda i: "nhwc".index(axes[i]))
    return values.transpose(order).reshape(sizes(values.shape, axes))


def written(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "one number"


def described(shape: Shape, axes: str) -> str:
    n, h, w, c = sizes(shape, axes)
    return f"{counted(n, 'field')} of {h}x{w} with {counted(c, 'channel')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def infer_axes(name: str, shapes: Sequence[Shape], shards: bool = False, channels: int | None = None) -> str:
    """The one plain reading of arrays of `shapes`, of which `name` is the first. `shards` is what their names say."""
    shape = shapes[0]
    if not (readings := READINGS.get(len(shape))):
        raise UserError(f"{name} is {written(shape)}. Save fields as N x H x W x C, or name the axes with data.axes=.")
    if channels:
        plain = _with_channels(shape, readings, channels)
    elif len(shape) == 3:
        plain = _of_three(shapes, shards)
    else:
        plain = [axes for axes in readings if len(shape) == 2 or _is_plain(shape, axes)] or readings
    if len(plain) == 1:
        return plain[0]
    options = " ".join(f"With data.axes={axes} it is {described(shape, axes)}." for axes in plain or readings)
    why = "can be read in several ways" if plain else f"does not have the model's {counted(channels or 0, 'channel')}"
    raise UserError(f"{name} is {written(shape)}, which {why}. {options}")


def _is_plain(shape: Shape, axes: str) -> bool:
    _, h, w, _ = sizes(shape, axes)
    return _has_few_channels(shape, axes) or h == w >= LEAST_SIDE


def _has_few_channels(shape: Shape, axes: str) -> bool:
    _, h, w, c = sizes(shape, axes)
    return c <= FEW_CHANNELS and min(h, w) > max(c, LEAST_SIDE - 1)


def _aspect(first: int, second: int) -> float:
    return max(first, second) / min(first, second)


def _of_three(shapes: Sequence[Shape], shards: bool) -> list[str]:
    first, second, third = shape = shapes[0]
    narrow = third < LEAST_SIDE
    if _has_few_channels(shape, "hwc") and (narrow or _aspect(first, second) <= MOST_ASPECT):
        plainer = narrow or _aspect(first, second) < _aspect(second, third)
        return ["hwc"] if len(shapes) > 1 and plainer and not shards else ["nhw", "hwc"]
    if len(shapes) == 1 or shards or len({shape[0] for shape in shapes}) > 1:
        return ["nhw"]
    if first == 1:
        return ["chw"]
    return ["nhw", *["chw"] * (first <= MANY_CHANNELS), *["hwc"] * (first == second)]


def _with_channels(shape: Shape, readings: list[str], channels: int) -> list[str]:
    fitting = [axes for axes in readings if sizes(shape, axes)[3] == channels]
    # A stack of fields that are one to three columns wide is one field with other channels.
    if "nhw" in fitting and (shape[2] < LEAST_SIDE or "chw" in fitting):
        fitting.remove("nhw")
    return [axes for axes in fitting if _is_plain(shape, axes)] or fitting
