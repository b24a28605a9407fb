"""Black and white, for a whole data set of pictures of more than 8 bits. Worker processes import this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

STRAY_PIXELS, STRAY_SHARE = 2, 0.005  # of a picture, at each end
MAX_VALUES = 250_000  # of a picture, that are ranked
ODD_PICTURES = 0.1
LEAST_FILL = 1 / 3  # of a customary range, for it to be taken

Levels = tuple[float, float]


class Spread(NamedTuple):
    """A picture's values. `low` and `high` leave out its hot and dead pixels."""

    least: float
    low: float
    high: float
    most: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        ranked = np.sort(values.ravel()[:: 1 + values.size // MAX_VALUES])
        stray = min(STRAY_PIXELS + int(STRAY_SHARE * len(ranked)), (len(ranked) - 1) // 4)
        return cls(float(values.min()), float(ranked[stray]), float(ranked[-1 - stray]), float(values.max()))


def choose_levels(spreads: Sequence[Spread]) -> Levels:
    """A customary range, such as 0..1 or 0..4095, if the values fill enough of it. Otherwise it is their own."""
    least, lows, highs, most = np.array(spreads).T
    usual = np.quantile(lows, ODD_PICTURES, method="lower"), np.quantile(highs, 1 - ODD_PICTURES, method="higher")
    if usual[0] == usual[1]:  # blank but for a few pixels, which are then the content
        return _customary(least.min(), most.max())
    low, high = _reach(lows, highs, *usual, margin=2)
    whole = _reach(np.append(least, low), np.append(most, high), low, high, margin=0.5)
    fitting = (_customary(*whole), _customary(low, high))
    return next((levels for levels in fitting if high - low >= LEAST_FILL * (levels[1] - levels[0])), whole)


def flattened(spreads: Sequence[Spread], levels: Levels) -> int:
    """How many pictures had contrast, and have next to none between these levels."""
    _, lows, highs, _ = np.array(spreads).T
    shown = (highs.clip(*levels) - lows.clip(*levels)) * 255 / (levels[1] - levels[0])
    return int(((highs > lows) & (shown < 2)).sum())


def to_eight_bits(values: np.ndarray, levels: Levels) -> tuple[np.ndarray, Spread]:
    """Pillow's own conversion clips all above 255 to white."""
    black, white = levels
    if not np.isfinite(values).all():
        raise ValueError("it has pixels that are not finite numbers")
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8), Spread.of(values)


def _reach(lows: np.ndarray, highs: np.ndarray, low: float, high: float, margin: float) -> Levels:
    """The furthest values that lie within `margin` spans of low..high."""
    beyond = margin * (high - low)
    return float(lows[lows >= low - beyond].min()), float(highs[highs <= high + beyond].max())


def _customary(low: float, high: float) -> Levels:
    """12-bit data in 16-bit files has its white at 4095."""
    if low < 0:
        return float(low), float(max(high, low + 1e-9))
    return 0.0, 1.0 if high <= 1 else 2.0 ** max(8, math.ceil(math.log2(high + 1))) - 1
