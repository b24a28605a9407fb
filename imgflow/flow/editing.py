"""Ways through a flow that start from a given sample, and need no retraining."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from imgflow.flow.model import Model
from imgflow.flow.path import per_sample

ROUNDS = 4


def noised(model: Model, data: Tensor, noise: Tensor, t: float) -> Tensor:
    signal, spread = _shares(model, t, data)
    return signal * data + spread * noise


def repaint(
    model: Model, x: Tensor, times: Sequence[float], data: Tensor, known: Tensor, fresh: Callable[[], Tensor]
) -> Tensor:
    """Samples the rest of `data`, given where it is `known` (Lugmayr et al. 2022). `fresh` draws new noise.

    A single pass would ignore the known part while it is still noise. So each Euler step is undone with fresh noise,
    and taken again, until the two parts agree.
    """
    for t, t_next in pairwise(times):
        (signal, spread), (signal_next, spread_next) = _shares(model, t, x), _shares(model, t_next, x)
        kept = signal / signal_next
        for again in range(ROUNDS if t < 1 else 1):
            if again:
                x = kept * x + (spread**2 - (kept * spread_next) ** 2).clamp_min(0).sqrt() * fresh()
            x = torch.where(known, noised(model, data, fresh(), t), x)
            x = x - (t - t_next) * model(x, t, 0.0 if model.parametrization.has_field else t - t_next)
    return torch.where(known, data, x)


def undo_steps(model: Model, x: Tensor, times: Sequence[float]) -> Tensor:
    """Inverts a model that has no field, over rising `times`: each step is guessed from where it ends."""
    for t_next, t in pairwise(times):
        x = x + (t - t_next) * model(x, t, t - t_next)
    return x


def slerp(a: Tensor, b: Tensor, shares: Tensor) -> Tensor:
    """Along the arc between two noises. The straight line would pass through noise that is too faint."""
    angle = torch.cosine_similarity(a.flatten(), b.flatten(), 0).clamp(-0.9999, 0.9999).acos()
    shares = per_sample(shares.to(a), a[None])
    return (((1 - shares) * angle).sin() * a + (shares * angle).sin() * b) / angle.sin()


def _shares(model: Model, t: float, like: Tensor) -> tuple[Tensor, Tensor]:
    return model.parametrization.signal_and_spread(like.new_full((), t))
