"""Fields as pictures, and their statistics beside those of the data."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from imgflow.images.fields.statistics import EDGES, Summary
from imgflow.models.codecs import Standardised
from imgflow.runtime.files import SIGNATURE, new_file

MOST_FIELDS, MOST_CHANNELS, ROWS = 8, 32, 8  # more channels than ROWS go into further columns
SHOWN_BINS = 48
STYLES: dict[str, dict[str, Any]] = {"data": {"color": "0.7", "linewidth": 3}, "samples": {"color": "C0"}}


def draw_fields(fields: Tensor, channels: Sequence[str], path: Path) -> Path:
    """`fields` is N x C x H x W, in the data's units. A channel's fields share one colour bar."""
    columns = math.ceil(min(len(channels), MOST_CHANNELS) / ROWS)
    shown = fields[: max(2, MOST_FIELDS // columns), :MOST_CHANNELS].detach().cpu().double().numpy()
    count, _, height, width = shown.shape
    aspect, gap = min(max(height / width, 0.25), 4), max(1, round(width / 24))
    tall = 1.2 * aspect**0.5
    wide = count * tall / aspect * (1 + gap / width)
    figure, cells = _grid(channels, (wide + 1.3, tall + 0.3), (0.1, 0.08))
    for (name, x, y), values in zip(cells, shown.swapaxes(0, 1), strict=True):
        # One picture for each channel draws much faster than one for each field.
        strip = np.hstack(list(np.pad(values, [(0, 0), (0, 0), (0, gap)], constant_values=np.nan)))[:, :-gap]
        axes = _axes(figure, x, y, wide, tall, name)
        image = axes.imshow(strip, aspect="auto", interpolation="nearest" if width < 120 else "antialiased")
        axes.set_axis_off()
        figure.colorbar(image, _axes(figure, x + wide + 0.08, y, 0.1, tall)).ax.yaxis.set_offset_position("left")
    return _save(figure, path)


def draw_statistics(samples: Summary, real: Summary, codec: Standardised, channels: Sequence[str], path: Path) -> Path:
    """Each channel's histogram and power spectrum, in its own units."""
    figure, cells = _grid(channels, (7.2, 2.1), (0.7, 0.5))
    for c, (name, x, y) in enumerate(cells):
        left, right = _axes(figure, x, y, 2.8, 1.3, name), _axes(figure, x + 3.55, y, 2.8, 1.3)
        mean, std = codec.mean[c], codec.std[c]
        if not std:
            left.text(0.5, 0.5, f"constant at {mean:g}", ha="center")
            left.set_axis_off()
            right.set_axis_off()
            continue
        below = [np.r_[0, summary.shares[0, c].cumsum(0).numpy()] for summary in (real, samples)]
        ends = [np.interp([1e-4, 1 - 1e-4], shares, EDGES.numpy()) for shares in below]
        edges = np.linspace(np.min(ends), np.max(ends), SHOWN_BINS + 1)
        for (label, style), summary, shares in zip(STYLES.items(), (real, samples), below, strict=True):
            left.stairs(np.diff(np.interp(edges, EDGES.numpy(), shares)), mean + std * edges, label=label, **style)
            if (power := summary.spectrum[c].numpy() * std**2).size and power.min() > 0:
                right.loglog(summary.frequencies.numpy(), power, **style)
        left.locator_params(axis="x", nbins=5)
        for axes, across, up in (left, "value", "share"), (right, "frequency (cycles a pixel)", "power"):
            axes.set_xlabel(across, fontsize=8, labelpad=1)
            axes.set_ylabel(up, fontsize=8, labelpad=1)
        right.tick_params(which="minor", labelbottom=False, labelsize=6)
        left.legend(fontsize=7, frameon=False)
    return _save(figure, path)


def _grid(
    channels: Sequence[str], cell: tuple[float, float], inside: tuple[float, float]
) -> tuple[Any, list[tuple[str, float, float]]]:
    """A figure, and each channel's title and corner in inches. Fixed places spare the time of a layout engine."""
    from matplotlib.figure import Figure

    shown = channels[:MOST_CHANNELS]
    columns = math.ceil(len(shown) / ROWS)
    rows, more = math.ceil(len(shown) / columns), len(channels) > len(shown)
    figure = Figure(figsize=(columns * cell[0], rows * cell[1] + 0.3 * more), dpi=100)
    if more:
        figure.suptitle(f"the first {len(shown)} of {len(channels):,} channels", y=0.995, fontsize=9)
    return figure, [
        (f"channel {name}"[:48], i // rows * cell[0] + inside[0], (rows - 1 - i % rows) * cell[1] + inside[1])
        for i, name in enumerate(shown)
    ]


def _axes(figure: Any, x: float, y: float, width: float, height: float, title: str = "") -> Any:
    axes = figure.add_axes(np.array([x, y, width, height]) / np.tile(figure.get_size_inches(), 2))
    axes.set_title(title, fontsize=9, loc="left", y=1, pad=3, parse_math=False)
    axes.tick_params(labelsize=7)
    for axis in axes.xaxis, axes.yaxis:
        axis.get_offset_text().set_fontsize(7)
    return axes


def _save(figure: Any, path: Path) -> Path:
    with new_file(path) as partial:
        figure.savefig(partial, metadata=dict([SIGNATURE]))
    return path
