"""Which noise goes with which data. A coupling permutes the noise, so every sample is used exactly once."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor


def pairing_cost(data: Tensor, noise: Tensor) -> Tensor:
    """The squared distance from each data sample (rows) to each noise sample (columns)."""
    return torch.cdist(data.flatten(1), noise.flatten(1)).square()


@dataclass(frozen=True)
class Coupling:
    """Pairs within consecutive groups of `group` samples (the whole batch for None), and within each class."""

    pairs: ClassVar[bool] = True
    group: int | None = None

    def __post_init__(self) -> None:
        if self.group is not None and self.group < 2:
            raise ValueError("group must be at least 2")

    def assign(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The column that each row of a square cost gets."""
        raise NotImplementedError

    def order(self, cost: Tensor, classes: Tensor | None, rng: np.random.Generator) -> Tensor:
        """The permutation of one group's noise. It is solved on the host."""
        costs = cost.double().cpu().numpy()
        if classes is None:
            return torch.from_numpy(self.assign(costs, rng))
        labels, order = classes.cpu().numpy(), np.arange(len(costs))
        found, counts = np.unique(labels, return_counts=True)
        for label in found[counts > 1]:
            rows = np.flatnonzero(labels == label)
            order[rows] = rows[self.assign(costs[np.ix_(rows, rows)], rng)]
        return torch.from_numpy(order)

    def __call__(self, data: Tensor, noise: Tensor, classes: Tensor | None = None, seed: int = 0) -> Tensor:
        """The noise, reordered to go with the data."""
        size, rng, paired = self.group or len(data), np.random.default_rng(seed), []
        for start in range(0, len(data), size):
            rows = slice(start, start + size)
            order = self.order(pairing_cost(data[rows], noise[rows]), None if classes is None else classes[rows], rng)
            paired.append(noise[rows][order.to(noise.device)])
        return torch.cat(paired)


@dataclass(frozen=True)
class Independent(Coupling):
    """The noise stays as it was drawn."""

    pairs: ClassVar[bool] = False

    def assign(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(cost))


@dataclass(frozen=True)
class ExactOT(Coupling):
    """The permutation of least total cost."""

    def assign(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        import ot

        # Whole masses keep the plan exactly a permutation.
        mass = np.ones(len(cost))
        plan = ot.emd(mass, mass, cost, numItermax=2**31 - 1, center_dual=False, check_marginals=False)
        return np.asarray(plan.argmax(1))


@dataclass(frozen=True)
class Sinkhorn(Coupling):
    """A permutation drawn, without replacement, from the entropic plan. `epsilon` is relative to the mean cost."""

    epsilon: float = 0.05
    max_iterations: int = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon <= 0 or self.max_iterations < 1:
            raise ValueError("epsilon and max_iterations must be above 0")

    def plan(self, cost: np.ndarray) -> np.ndarray:
        """The entropic plan, whose rows and columns sum to 1."""
        import ot

        # A constant in a row or column changes no plan. In many dimensions it is nearly all of the cost.
        cost = cost - cost.min(1, keepdims=True)
        cost = cost - cost.min(0, keepdims=True)
        cost = cost / (cost.mean() or 1.0)
        mass = np.ones(len(cost))
        with np.errstate(all="ignore"):
            plan = ot.bregman.sinkhorn_stabilized(
                mass, mass, cost, self.epsilon, numItermax=self.max_iterations, stopThr=5e-3, warn=False
            )
        if not np.abs(np.concatenate([plan.sum(0), plan.sum(1)]) - 1).max() < 1e-2:
            raise ArithmeticError(
                f"Sinkhorn did not converge with epsilon={self.epsilon}: raise epsilon or max_iterations"
            )
        return np.asarray(plan)

    def assign(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scores = np.log(np.maximum(self.plan(cost), 1e-300)) + rng.gumbel(size=cost.shape)
        order, taken = np.empty(len(cost), np.int64), np.zeros(len(cost))
        for row in rng.permutation(len(cost)):
            order[row] = (scores[row] + taken).argmax()
            taken[order[row]] = -np.inf
        return order
