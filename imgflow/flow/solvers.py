"""ODE solvers. Each integrates from `times[0]` to `times[-1]`, in either direction."""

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
