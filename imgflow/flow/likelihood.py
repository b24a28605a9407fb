"""The density of a flow, by the change of variables: `log p(x0) = log N(x1) + integral of div v dt`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from imgflow.flow.model import Time, Velocity
from imgflow.flow.solvers import heun


def log_density(velocity: Velocity, x: Tensor, steps: int, probe: Tensor | None = None) -> Tensor:
    """One for each sample, of a flow from standard normal noise.

    The divergence is exact, at one backward pass a dimension. With a `probe` of random signs, shaped like `x`, it is
    Hutchinson's unbiased estimate, at one pass. The steps are shortest near the data, where the field is steepest.
    """
    dimensions = x[0].numel()
    probes = (
        [probe] if probe is not None else [e.expand_as(x) for e in torch.eye(dimensions).to(x).view(-1, *x.shape[1:])]
    )

    def with_divergence(state: Tensor, t: Time, d: Time) -> Tensor:
        v, divergence = _velocity_and_divergence(velocity, state[:, :-1].to(x.dtype).reshape_as(x), t, probes)
        return torch.cat([v.flatten(1), divergence[:, None]], 1)

    start = torch.nn.functional.pad(x.flatten(1).double(), (0, 1))
    end = heun(with_divergence, start, [(i / steps) ** 2 for i in range(steps + 1)])
    return end[:, -1] - (end[:, :-1].square().sum(1) + dimensions * math.log(2 * math.pi)) / 2


@torch.enable_grad()
def _velocity_and_divergence(velocity: Velocity, x: Tensor, t: Time, probes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    v = velocity(x := x.detach().requires_grad_(), t, 0.0)
    terms = [(torch.autograd.grad(v, x, z, retain_graph=True)[0] * z).flatten(1).sum(1) for z in probes]
    return v.detach(), torch.stack(terms).sum(0)
