"""What the network is fed, and how its output `f` becomes a velocity."""

from typing import Any, ClassVar

from torch import Tensor, nn

from imgflow.flow.path import per_sample

MIN_T = 1e-3
DATA_STD = 0.5


class Parametrization(nn.Module):
    """Every velocity is affine in `f`, so outputs can be mixed (for guidance) as velocities can."""

    # Where `f` is nearly cancelled by `x`, half precision leaves only its rounding error.
    needs_fp32 = False
    has_field = True  # whether it is defined at `d = 0`, where every solver but Euler's asks
    needs_step = False
    untold = False  # set for a network that needs the step, and was trained without it
    preset: ClassVar[dict[str, Any]] = {}  # the settings that choosing it brings

    def inputs(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return x, t

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        raise NotImplementedError


class Field(Parametrization):
    """`f` is the velocity."""

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        return f


class X0(Parametrization):
    """`f` is the clean sample: `v = (x - f) / t`."""

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        return (x - f) / per_sample(t.clamp_min(MIN_T), x)


class Direct(Parametrization):
    """`f` is the next state: `v = (x - f) / d`, for `d > 0` only."""

    needs_fp32, has_field, needs_step = True, False, True
    preset: ClassVar = {"sample.solver": "euler", "sample.steps": 100, "sample.grid": "uniform"}

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        return (x - f) / per_sample(d, x)


def state_variance(t: Tensor) -> Tensor:
    """`D = (1-t)^2 s^2 + t^2`, the variance of `x_t` for data of standard deviation `s`."""
    return ((1 - t) * DATA_STD) ** 2 + t**2


class Edm(Parametrization):
    """`f` corrects the field of Gaussian data: `v = (t - (1-t) s^2) x / D - s f / sqrt(D)`."""

    preset: ClassVar = {"weighting": "edm"}

    def inputs(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return x * per_sample(state_variance(t).rsqrt(), x), t

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        t = per_sample(t, x)
        variance = state_variance(t)
        return (t - (1 - t) * DATA_STD**2) / variance * x - DATA_STD * variance.rsqrt() * f
