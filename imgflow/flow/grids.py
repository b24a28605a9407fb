"""Time grids: `steps + 1` times, from noise (1) down to data (0)."""

from collections.abc import Callable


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
