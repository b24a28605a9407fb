"""What the network is fed, and how its output `f` becomes a velocity."""

from typing import Any, ClassVar

import torch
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

    def signal_and_spread(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The shares of the data and of the noise in the state."""
        return 1 - t, t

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


class Ddpm(Parametrization):
    """A network trained at discrete noise levels, with one of diffusers' prediction types.

    Its noisiest level `a x0 + b e` still holds a little signal, and its samplers start there. So `t` runs along the
    straight path `(1 - t + a t) x0 + b t e`, and a noise gives the picture that it gives in diffusers. The network's
    time is its fractional level, scaled to 0..1.

    As in diffusers, sampling keeps the predicted picture within `clip`. With `quantile` (dynamic thresholding), the
    limit is that quantile of the picture's magnitudes, between 1 and `clip`, and is scaled to 1. Guidance mixes raw
    outputs, so it comes before the limit. Training has no limit, since a clamped value has no gradient.
    """

    needs_fp32 = True
    log_sigmas: Tensor

    def __init__(
        self, log_sigmas: Tensor, prediction: str = "epsilon", clip: float | None = None, quantile: float | None = None
    ) -> None:
        super().__init__()
        self.prediction, self.clip, self.quantile = prediction, clip, quantile
        self.register_buffer("log_sigmas", log_sigmas, persistent=False)
        lowest, highest = log_sigmas[[0, -1]].exp().tolist()
        self.a, self.b = (1 + highest**2) ** -0.5, (1 + highest**-2) ** -0.5
        self.t_min = lowest / (self.b + lowest * (1 - self.a))

    def signal_and_spread(self, t: Tensor) -> tuple[Tensor, Tensor]:
        t = t.clamp_min(self.t_min)
        return 1 - t + self.a * t, self.b * t

    def inputs(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        signal, spread = self.signal_and_spread(t)
        levels, log_sigma = self.log_sigmas, (spread / signal).log()
        above = torch.searchsorted(levels, log_sigma.detach()).clamp(1, len(levels) - 1)
        level = above - (levels[above] - log_sigma) / (levels[above] - levels[above - 1])
        return x / per_sample(signal.hypot(spread), x), level / len(levels)

    def velocity(self, f: Tensor, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        signal, spread = self.signal_and_spread(per_sample(t, x))
        if self.prediction == "v_prediction":
            size = signal.hypot(spread)
            clean, noise = (signal * x / size - spread * f) / size, (spread * x / size + signal * f) / size
        elif self.prediction == "sample":
            clean, noise = f, (x - signal * f) / spread
        else:
            clean, noise = (x - spread * f) / signal, f
        if self.clip is not None and not self.training:
            # What is cut from the picture goes to the noise, so that the two still add up to the state.
            limited = _limited(clean, self.clip, self.quantile)
            clean, noise = limited, noise + (clean - limited) * (signal / spread)
        return self.b * noise - (1 - self.a) * clean


def _limited(clean: Tensor, clip: float, quantile: float | None) -> Tensor:
    if quantile is None:
        return clean.clamp(-clip, clip)
    limit = clean.abs().flatten(1).quantile(quantile, dim=1).clamp(1, clip)
    return (clean / per_sample(limit, clean)).clamp(-1, 1)
