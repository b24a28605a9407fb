"""The trivial model of a table: a Gaussian, whose mean is linear in the condition."""

import math

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-9  # for columns that are combinations of others


class LinearGaussian:
    def __init__(self, x: Tensor, given: Tensor) -> None:
        """Fitted to standardised `x`, N x d, and `given`, N x c, where c may be 0."""
        self.weights = torch.linalg.pinv(_with_ones(given)) @ x.double()
        residual = x - self.mean(given)
        variances, self.axes = torch.linalg.eigh(residual.T @ residual / len(x))
        self.spreads = variances.clamp_min(LEAST_VARIANCE).sqrt()

    def mean(self, given: Tensor) -> Tensor:
        return _with_ones(given) @ self.weights

    def sample(self, given: Tensor, noise: Tensor) -> Tensor:
        """The symmetric root takes a noise where a flow would, so that the two scores share their luck."""
        return self.mean(given) + (noise.double() @ self.axes * self.spreads) @ self.axes.T

    def log_prob(self, x: Tensor, given: Tensor) -> Tensor:
        white = (x - self.mean(given)) @ self.axes / self.spreads
        return -(white.square().sum(1) + x.shape[1] * math.log(2 * math.pi)) / 2 - self.spreads.log().sum()


def _with_ones(given: Tensor) -> Tensor:
    return torch.cat([given.double(), torch.ones(len(given), 1)], 1)
