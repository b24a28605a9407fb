"""Samples over the real points: of a shape beside the paths that lead to them, and of a table as a pair plot."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.flow.model import Time
from imgflow.points.distances import real_points
from imgflow.points.model import PointModel
from imgflow.runtime.files import new_file

PATHS = 96
REACH = 3.2
MAX_COLUMNS, MAX_POINTS, BINS = 8, 2048, 40
COLOURS = {"data": "0.65", "samples": "C0"}


@torch.no_grad()
def plot(model: PointModel, points: Tensor, sampling: Sampling, seed: int, path: Path) -> Path:
    from matplotlib.figure import Figure

    velocity, states = model.velocity(), []

    def traced(x: Tensor, t: Time, d: Time) -> Tensor:
        states.append(x)
        return velocity(x, t, d)

    solver, times = model.solver(sampling)
    end = solver(traced, model.noise(seed, range(PATHS)).to(model.device), times)
    paths = torch.stack([*states, end]).cpu()

    figure = Figure(figsize=(6, 3.2), dpi=100)
    figure.subplots_adjust(0.01, 0.01, 0.99, 0.92, 0.03)
    left, right = figure.subplots(1, 2)
    for axes, title in (
        (left, "samples (blue) and data (grey)"),
        (right, f"paths: {sampling.solver}, {sampling.steps} steps"),
    ):
        axes.scatter(*real_points(model.data, 2048, seed).T, s=3, c="0.8", linewidths=0)
        axes.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), xticks=[], yticks=[], aspect="equal")
        axes.set_title(title, fontsize=9)
    left.scatter(*points.T, s=2, c="C0", linewidths=0)
    right.plot(paths[..., 0], paths[..., 1], c="C1", linewidth=0.5)
    right.scatter(*paths[-1].T, s=5, c="C0", linewidths=0, zorder=3)
    with new_file(path) as partial:
        figure.savefig(partial)
    return path


def pair_plot(names: Sequence[str], path: Path, **clouds: np.ndarray | None) -> Path:
    """Of `data`, `samples` or both, each N x len(names): every column's histogram, and every pair's scatter plot."""
    from matplotlib.figure import Figure

    k = min(len(names), MAX_COLUMNS)
    shown = {label: _thinned(cloud) for label in COLOURS if (cloud := clouds.get(label)) is not None}
    edges = [_edges(column) for column in np.concatenate(list(shown.values())).T[:k]]
    side = max(4.5, 1.5 * k + 1)
    figure = Figure(figsize=(side, side), dpi=100)
    grid = figure.add_gridspec(
        k, k, left=1 / side, bottom=0.9 / side, right=0.97, top=1 - 0.5 / side, hspace=0.1, wspace=0.1
    )
    for column, row in combinations_with_replacement(range(k), 2):
        axes = figure.add_subplot(grid[row, column], xlim=edges[column][[0, -1]])
        for label, cloud in shown.items():
            if row == column:
                shares = np.histogram(cloud[:, row], edges[row])[0] / len(cloud)
                axes.stairs(shares, edges[row], fill=label == "data", color=COLOURS[label], label=label)
                axes.set_yticks([])
            else:
                axes.scatter(cloud[:, column], cloud[:, row], s=3, c=COLOURS[label], alpha=0.6, linewidths=0)
                axes.set_ylim(*edges[row][[0, -1]])
        axes.tick_params(labelsize=7, labelbottom=row == k - 1, labelleft=column == 0)
        for axis, index, is_outer in ((axes.xaxis, column, row == k - 1), (axes.yaxis, row, column == 0 < row)):
            axis.get_offset_text().set(visible=is_outer, fontsize=7)
            # A column called "cost in $ or k$" is not a formula.
            axis.set_label_text(names[index][:24] if is_outer else "", fontsize=9, parse_math=False)
    title = f"the first {k} of {len(names)} columns" if k < len(names) else None
    figure.legend(*figure.axes[0].get_legend_handles_labels(), ncols=2, frameon=False, title=title)
    with new_file(path) as partial:
        figure.savefig(partial)
    return path


def _thinned(cloud: np.ndarray) -> np.ndarray:
    """At random, as a table may be sorted."""
    return cloud[np.random.default_rng(0).permutation(len(cloud))[:MAX_POINTS]]


def _edges(values: np.ndarray) -> np.ndarray:
    """A few far points don't set the scale, and a small whole number has a bin of its own."""
    values = values[np.abs(values) < 1e300]
    low, high = np.quantile(values, [0.001, 0.999], method="nearest") if len(values) else (0, 0)
    if high - low <= BINS and (values == values.round()).all():
        return np.arange(low - 0.5, high + 1)
    margin = 0.05 * ((high - low) or abs(high))
    return np.linspace(low - margin, high + margin, BINS + 1)
