"""From a table's rows to the points that flow, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from imgflow.models.codecs import Standardised

EXACT_UP_TO = 2**53  # beyond it, every float is a whole number


@dataclass(frozen=True)
class Columns:
    """Each is standardised. A constant column does not flow, and a whole number is spread over its unit interval."""

    names: Sequence[str]
    mean: Sequence[float]
    std: Sequence[float]
    bounds: Sequence[Sequence[int] | None]  # of each column of whole numbers

    @classmethod
    def of(cls, names: Sequence[str], values: np.ndarray) -> Self:
        scale = Standardised.of([values])
        whole = ((values == values.round()) & (np.abs(values) <= EXACT_UP_TO)).all(0)
        std = np.where(whole & (np.array(scale.std) > 0), np.hypot(scale.std, 12**-0.5), scale.std)
        bounds = [
            [int(c.min()), int(c.max())] if is_whole else None for c, is_whole in zip(values.T, whole, strict=True)
        ]
        return cls(list(names), scale.mean, std.tolist(), bounds)

    @cached_property
    def varying(self) -> list[int]:
        return [i for i, std in enumerate(self.std) if std]

    @cached_property
    def scale(self) -> Standardised:
        """Of the columns that vary."""
        return Standardised([self.mean[i] for i in self.varying], [self.std[i] for i in self.varying])

    @cached_property
    def intervals(self) -> Tensor:
        """The width of one whole number in each dimension of the flow, and 0 for real numbers."""
        return torch.tensor([1 / self.std[i] if self.bounds[i] else 0.0 for i in self.varying])

    def encode(self, rows: Tensor) -> Tensor:
        return self.scale.encode(rows[:, self.varying])

    def decode(self, x: Tensor) -> Tensor:
        """As float64. Whole numbers stay within the data's range, so that a column of 0 and 1 holds nothing else."""
        rows = torch.tensor(self.mean, dtype=torch.float64).repeat(len(x), 1)
        rows[:, self.varying] = self.scale.decode(x)
        for i, bounds in enumerate(self.bounds):
            if bounds:
                rows[:, i] = rows[:, i].round().clamp(*bounds) + 0.0  # which turns -0 into 0
        return rows


def dequantised(x: Tensor, intervals: Tensor, normal: Tensor) -> Tensor:
    """Uniform over each interval, from `normal` draws."""
    return x + intervals * (torch.special.ndtr(normal) - 0.5).to(x)


PLANE = Columns(["x", "y"], [0.0, 0.0], [1.0, 1.0], [None, None])
