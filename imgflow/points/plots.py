"""Samples over the real points, beside the paths that lead to them."""

from pathlib import Path

import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.flow.model import Time
from imgflow.points.distances import real_points
from imgflow.points.model import PointModel
from imgflow.runtime.files import new_file

PATHS = 96
REACH = 3.2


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
