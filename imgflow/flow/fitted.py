"""A few-step solver fitted to one model's own trajectories, with no retraining."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import torch
from torch import Tensor

from imgflow.flow.model import Time, Velocity
from imgflow.flow.solvers import multistep

Weights = list[float] | list[list[float]]  # for each part of the basis: one number, or one for each band
PRIOR_VALUES = 30  # each band's fit also sees this many average values, as the lowest bands have few of their own


@dataclass(frozen=True)
class FittedSolver:
    """State `i + 1` is `weights[i]` applied to the starting noise and the velocities at `times[0..i]`.

    A picture's coarse shapes settle before its details, so each band of its frequencies has weights of its own.
    """

    times: list[float]
    weights: list[Weights]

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
        weights.append(_least_squares(basis, paths.states[there]))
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


def _least_squares(basis: Sequence[Tensor], target: Tensor) -> Weights:
    parts = torch.stack([*basis, target]).cpu().double()
    if target.ndim != 4:
        return _solve(_gram(parts)).tolist()
    spectra, bands = _cosine_transform(parts), _bands(target.shape[1:])
    prior = _gram(spectra) * (PRIOR_VALUES / target.numel())
    return torch.stack([_solve(_gram(spectra[..., bands == band]) + prior) for band in bands.unique()], 1).tolist()


def _gram(parts: Tensor) -> Tensor:
    return parts.flatten(1) @ parts.flatten(1).T


def _solve(gram: Tensor) -> Tensor:
    """The weights with which the other parts come nearest to the last, leaving out directions of mere rounding."""
    inverse: Tensor = torch.linalg.pinv(gram[:-1, :-1], rtol=1e-10, hermitian=True)
    return inverse @ gram[:-1, -1]


def _combine(weights: Weights, basis: Sequence[Tensor]) -> Tensor:
    if isinstance(weights[0], list):
        table = basis[0].new_tensor(weights)[:, None, _bands(basis[0].shape[1:]).to(basis[0].device)]
        return _cosine_transform((table * _cosine_transform(torch.stack(list(basis)))).sum(0), inverse=True)
    return torch.stack([part * weight for weight, part in zip(weights, basis, strict=True)]).sum(0)


def _bands(shape: Sequence[int]) -> Tensor:
    """A number for each entry of a C x H x W spectrum: by octave, with the mean of the channels apart from colour."""
    channel, down, across = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    octave = ((down**2 + across**2).clamp(4, max(shape[1:]) ** 2).double().log2() / 2 + 1e-9).long()
    numbers: Tensor = (2 * octave + (channel > 0)).unique(return_inverse=True)[1]
    return numbers


def _cosine_transform(x: Tensor, inverse: bool = False) -> Tensor:
    """Orthonormal, over the last three axes. It is in double precision, which TF32 leaves alone."""
    y = x.double()
    for size in x.shape[-3:]:
        index = torch.arange(size, dtype=y.dtype, device=y.device)
        waves = torch.cos(math.pi / size * (index[:, None] + 0.5) * index)
        waves = waves / waves.norm(dim=0)
        y = y.movedim(-3, -1) @ (waves.T if inverse else waves)
    return y.to(x.dtype)
