"""A few-step solver fitted to one model's own trajectories, with no retraining."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from imgflow.flow.model import Time, Velocity
from imgflow.flow.solvers import multistep

# How much more an error counts when it is made early. It depends on the data, so each value is tried.
EARLINESS = (0.0, 0.5, 1.0, 1.5)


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
    """The best solver over a few choices of times, and its RMS error at the end of the paths."""
    choices = dict.fromkeys(choose_stops(paths, steps, earliness) for earliness in EARLINESS)
    return min((fit_weights(velocity, paths, stops) for stops in choices), key=lambda fit: fit[1])


def fit_weights(velocity: Velocity, paths: Trajectories, stops: Sequence[int]) -> tuple[FittedSolver, float]:
    """Least squares, step by step on the solver's own states, so that each step also corrects the earlier ones."""
    x = paths.states[0]
    basis, weights = [x], []
    for here, there in pairwise(stops):
        basis.append(velocity(x, paths.times[here], 0.0) if here else paths.velocities[0])
        columns = torch.stack(basis).flatten(1).double().cpu().numpy()
        target = paths.states[there].flatten().double().cpu().numpy()
        weights.append(np.linalg.lstsq(columns.T, target, rcond=1e-5)[0].tolist())
        x = _combine(weights[-1], basis)
    error = (x - paths.states[-1]).square().mean().sqrt().item()
    return FittedSolver([paths.times[stop] for stop in stops], weights), error


def choose_stops(paths: Trajectories, steps: int, earliness: float) -> tuple[int, ...]:
    """Which of the fine grid's times to stop at. It makes no network call.

    Dynamic programming over Euler's errors gives a start. Then each stop moves while that lowers the errors that
    remain when a step may use all the velocities before it.
    """
    count, times = len(paths.velocities), np.array(paths.times)
    vectors = torch.cat([paths.states, paths.velocities]).flatten(1).double()
    gram = (vectors @ vectors.T).cpu().numpy()
    importance = (1.05 - times) ** -earliness

    def cost(stops: Sequence[int]) -> float:
        total = 0.0
        for i, there in enumerate(stops[1:]):
            known = [0, stops[i], *(count + 1 + stop for stop in stops[: i + 1])]
            overlap = gram[known, there]
            explained = overlap @ np.linalg.lstsq(gram[np.ix_(known, known)], overlap, rcond=1e-12)[0]
            total += importance[there] * max(gram[there, there] - explained, 0) ** 0.5
        return total

    stops = _cheapest_stops(_euler_errors(gram, times) * importance, steps)
    best, improved = cost(stops), True
    while improved:
        improved = False
        for moved in _moves(stops):
            if (found := cost(moved)) < best:
                stops, best, improved = moved, found, True
                break
    return tuple(stops)


def _moves(stops: list[int]) -> list[list[int]]:
    """Each inner stop, or all from it on, shifted by one."""
    spans = [(i, end) for i in range(1, len(stops) - 1) for end in (i + 1, len(stops) - 1)]
    moved = [[s + shift * (i <= k < end) for k, s in enumerate(stops)] for i, end in spans for shift in (-1, 1)]
    return [candidate for candidate in moved if all(a < b for a, b in pairwise(candidate))]


def _euler_errors(gram: np.ndarray, times: np.ndarray) -> np.ndarray:
    """`|x_i - (t_i - t_j) v_i - x_j|` for `i < j`, from the Gram matrix of the states and then the velocities."""
    i, j = np.arange(len(times) - 1)[:, None], np.arange(len(times))[None]
    v, d = len(times) + i, times[i] - times[j]
    squares = gram[i, i] + gram[j, j] - 2 * gram[i, j] + d**2 * gram[v, v] - 2 * d * (gram[i, v] - gram[j, v])
    return np.where(i < j, np.sqrt(squares.clip(0)), np.inf)


def _cheapest_stops(errors: np.ndarray, steps: int) -> list[int]:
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
