"""ODE solvers, and their time grids.

A solver integrates from `times[0]` to `times[-1]`, in either direction. A grid is `steps + 1` times, from 1 down to 0.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from imgflow.flow.model import Velocity

Solver = Callable[[Velocity, Tensor, Sequence[float]], Tensor]


def euler(velocity: Velocity, x: Tensor, times: Sequence[float]) -> Tensor:
    """First order, one call a step. It is the only solver that tells the model its step."""
    for t, t_next in pairwise(times):
        x = x - (t - t_next) * velocity(x, t, t - t_next)
    return x


def heun(velocity: Velocity, x: Tensor, times: Sequence[float]) -> Tensor:
    """Second order, two calls a step. The step onto the data is Euler's, since the field may be singular there."""
    for t, t_next in pairwise(times):
        v = velocity(x, t, 0.0)
        if t_next > 0:
            v = (v + velocity(x - (t - t_next) * v, t_next, 0.0)) / 2
        x = x - (t - t_next) * v
    return x


def multistep(velocity: Velocity, x: Tensor, times: Sequence[float]) -> Tensor:
    """Second order, one call a step: Adams-Bashforth predicts, and the next call's velocity corrects for free."""
    previous: tuple[Tensor, Tensor, float] | None = None
    for t, t_next in pairwise(times):
        v, d = velocity(x, t, 0.0), t - t_next
        mid_step = v
        if previous is not None:
            x_before, v_before, d_before = previous
            x = x_before - d_before * (v_before + v) / 2
            # Extrapolating a short step over a longer one would magnify the network's errors.
            mid_step = v + (v - v_before) * (min(d / d_before, 1) / 2)
        previous, x = (x, v, d), x - d * mid_step
    return x


def dopri5(velocity: Velocity, x: Tensor, times: Sequence[float], tolerance: float = 1e-5) -> Tensor:
    """Adaptive Dormand-Prince, at the tolerance of torchcfm's FID protocol. It chooses its own inner times."""
    from torchdiffeq import odeint

    ends = x.new_tensor([times[0], times[-1]])
    # Without `step_t` the last step overshoots, to times at which no network was trained.
    path = odeint(
        lambda t, state: velocity(state, t.clamp(0, 1), 0.0),
        x,
        ends,
        rtol=tolerance,
        atol=tolerance,
        method="dopri5",
        options={"step_t": ends[1:]},
    )
    return path[-1]


SOLVERS: dict[str, Solver] = {"euler": euler, "heun": heun, "multistep": multistep, "dopri5": dopri5}


def uniform(steps: int) -> list[float]:
    return [1 - i / steps for i in range(steps + 1)]


def karras(steps: int, sigma_max: float = 80.0, sigma_min: float = 0.002, rho: float = 7.0) -> list[float]:
    """`t = sigma / (1 + sigma)`, with `sigma^(1/rho)` evenly spaced. The first time is 1, where the noise is."""
    high, low = sigma_max ** (1 / rho), sigma_min ** (1 / rho)
    sigmas = [(high + i / (steps - 1) * (low - high)) ** rho for i in range(1, steps)]
    return [1.0, *(sigma / (1 + sigma) for sigma in sigmas), 0.0]


def log_sigma(steps: int, sigma_max: float = 160.0) -> list[float]:
    """For a DDPM, whose `t = 1` is `sigma_max`: nearly even in `log(sigma)`, to a level that falls as the steps grow.

    The first steps are the longest, and still shrink: a DDPM's errors at high noise shift a picture's brightness.
    """
    ratio = 1.2 / steps / sigma_max
    sigmas = [sigma_max * ratio ** ((i / steps) ** 0.75) for i in range(1, steps)]
    return [1.0, *(sigma / (1 + sigma - sigma / sigma_max) for sigma in sigmas), 0.0]


def dyadic(steps: int) -> list[float]:
    """Any number of steps that a shortcut model was trained on: powers of two, each from a multiple of itself."""
    coarse = 1 << (steps.bit_length() - 1)
    halved = steps - coarse
    return uniform(2 * coarse)[: 2 * halved] + uniform(coarse)[halved:]


GRIDS: dict[str, Callable[[int], list[float]]] = {
    "uniform": uniform,
    "karras": karras,
    "log_sigma": log_sigma,
    "dyadic": dyadic,
}
