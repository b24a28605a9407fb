"""A few-step solver fitted to one model's own trajectories, with no retraining."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import torch
from torch import Tensor

from imgflow.flow.model import Time, Velocity
from imgflow.flow.solvers import multistep


@dataclass(frozen=True)
class FittedSolver:
    """State `i + 1` is `weights[i]` applied to the starting noise and the velocities at `times[0..i]`."""

    times: list[float]
    weights: list[list[float]]

    def __call__(self, velocity: Velocity, x: Tensor, times: Sequence[float]) -> Tensor:
        basis = [x]
        for t, weights in zip(times, self.weights, strict=False):
            basis.append(velocity(x, t, 0.0))
            x = _combine(weights, basis)
        return x


@dataclass(frozen=True)
class Trajectories:
    times: Sequence[float]  # K + 1
    states: Tensor  # (K + 1) x B x ...
    velocities: Tensor  # K x B x ...


def record(velocity: Velocity, noise: Tensor, times: Sequence[float]) -> Trajectories:
    """Accurate paths over a fine grid."""
    states, velocities = [], []

    def recording(x: Tensor, t: Time, d: Time) -> Tensor:
        states.append(x)
        velocities.append(velocity(x, t, d))
        return velocities[-1]

    end = multistep(recording, noise, times)
    return Trajectories(times, torch.stack([*states, end]), torch.stack(velocities))


def fit_solver(velocity: Velocity, paths: Trajectories, steps: int) -> tuple[FittedSolver, float]:
    """The solver, and its RMS error at the end of the paths.

    Each step is a least-squares fit on the solver's own states, so it also corrects the steps before it.
    """
    stops, x = cheapest_stops(euler_errors(paths), steps), paths.states[0]
    basis, weights = [x], []
    for here, there in pairwise(stops):
        basis.append(velocity(x, paths.times[here], 0.0) if here else paths.velocities[0])
        columns = torch.stack(basis).flatten(1).double().cpu().numpy()
        target = paths.states[there].flatten().double().cpu().numpy()
        weights.append(np.linalg.lstsq(columns.T, target, rcond=1e-5)[0].tolist())
        x = _combine(weights[-1], basis)
    error = (x - paths.states[-1]).square().mean().sqrt().item()
    return FittedSolver([paths.times[stop] for stop in stops], weights), error


def euler_errors(paths: Trajectories) -> np.ndarray:
    """`|x_i - (t_i - t_j) v_i - x_j|` at `[i, j]`, and infinity unless `i < j`."""
    errors = np.full((len(paths.velocities), len(paths.times)), np.inf)
    for i, j in combinations(range(len(paths.times)), 2):
        landing = paths.states[i] - (paths.times[i] - paths.times[j]) * paths.velocities[i]
        errors[i, j] = torch.dist(landing, paths.states[j]).item()
    return errors


def cheapest_stops(errors: np.ndarray, steps: int) -> list[int]:
    """The way from the first time to the last, in `steps` steps, of least summed error: dynamic programming."""
    totals, sources = errors[0], []
    for _ in range(steps - 1):
        through = totals[:-1, None] + errors
        sources.append(through.argmin(0))
        totals = through.min(0)
    stops = [len(errors)]
    for source in reversed(sources):
        stops.append(int(source[stops[-1]]))
    return [0, *reversed(stops)]


def _combine(weights: Sequence[float], basis: Sequence[Tensor]) -> Tensor:
    return torch.stack([weight * part for weight, part in zip(weights, basis, strict=True)]).sum(0)
