"""Measurements of a model along the path, from the unrolling paper."""

from itertools import pairwise

import torch
from torch import Tensor

from imgflow.flow.model import Model, Time
from imgflow.flow.parametrizations import MIN_T
from imgflow.flow.path import interpolate, per_sample


def hutchinson_variance(model: Model, x: Tensor, t: Tensor, d: Time, probe: Tensor) -> Tensor:
    """Eq. 44 per dimension: `t^2 / (1-t) z' (d x0 / d x) z`. It holds for independent Gaussian noise only."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        clean = x - per_sample(t, x) * model(x, t, d)
        (pulled,) = torch.autograd.grad(clean, x, probe)
    return t**2 / (1 - t).clamp_min(MIN_T) * model.mean(pulled * probe)


def neighbour_variance(data: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    """`Var(x0 | x_t)` per dimension under any coupling: half the squared gap to the data of the nearest other state.

    It is an upper bound, which is tight only where the batch fills the space.
    """
    states = interpolate(data, noise, t).flatten(1)
    nearest = torch.cdist(states, states).fill_diagonal_(torch.inf).argmin(1)
    return (data - data[nearest]).flatten(1).square().mean(1) / 2


def terminal_error(model: Model, data: Tensor, noise: Tensor, share: Tensor, window: int, steps: int) -> Tensor:
    """Eqs. 52-54: `steps / window` times the RMS distance from the true state after `window` Euler steps.

    The window starts at `share` of the way through the times that leave room for it. A window of 1 gives J1, and a
    window of `steps` gives J*.
    """
    span = window / steps
    t = span + (1 - span) * share
    x = interpolate(data, noise, t)
    for i in range(window):
        x = x - model(x, t - i / steps, 1 / steps) / steps
    return model.norm(x - interpolate(data, noise, t - span)).sqrt() / span


def straightness(model: Model, noise: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The mean of `|v_i - v_1|^2` along each Euler path, which is 0 for a straight one, and where the path ends."""
    x, first, total = noise, None, noise.new_zeros(len(noise))
    for t, t_next in pairwise(torch.linspace(1, 0, steps + 1, dtype=torch.float64).tolist()):
        velocity = model(x, t, t - t_next)
        first = velocity if first is None else first
        total = total + model.norm(velocity - first)
        x = x - (t - t_next) * velocity
    return total / max(steps - 1, 1), x
