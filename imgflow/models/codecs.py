"""From data to the space in which it flows, and back. A codec runs before the noise is drawn and paired."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from imgflow.runtime.hardware import upload


class Codec:
    """It takes N x C x ..., with the channels or columns second."""

    whole_numbers: bool  # whether the data are

    @property
    def log_scale(self) -> float:
        """The mean logarithm of the data's units in one unit of the flow, by which densities differ."""
        raise NotImplementedError

    def takes(self, data: Tensor) -> bool:
        return not data.is_complex()

    def shape(self, data: Sequence[int]) -> tuple[int, ...]:
        """Of one sample as it flows."""
        return tuple(data)

    def encode(self, data: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, x: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Standardised(Codec):
    """Each channel with mean 0 and spread 1, computed in float64. A constant channel comes back as that constant."""

    mean: Sequence[float]
    std: Sequence[float]
    dtype: str = "float64"  # NumPy's name of the data's type

    @classmethod
    def of(cls, chunks: Iterable[np.ndarray], dtype: str = "float64") -> Self:
        """From chunks with the channels last, in one pass. Shifting by the first value keeps a small spread exact."""
        count, origin, mean, squares = 0, np.zeros(1), np.zeros(1), np.zeros(1)
        for chunk in chunks:
            values = chunk.reshape(-1, chunk.shape[-1]).T.astype(np.float64, order="C")
            origin = origin if count else values[:, 0].copy()
            values -= origin[:, None]
            gap, share = values.mean(1) - mean, values.shape[1] / (count + values.shape[1])
            squares = squares + values.var(1) * values.shape[1] + gap**2 * count * share
            count, mean = count + values.shape[1], mean + gap * share
        return cls((origin + mean).tolist(), np.sqrt(squares / count).tolist(), dtype)

    @property
    def whole_numbers(self) -> bool:  # type: ignore[override]
        return np.dtype(self.dtype).kind != "f"

    @property
    def log_scale(self) -> float:
        return float(np.log([std or 1.0 for std in self.std]).mean())

    def encode(self, data: Tensor) -> Tensor:
        return (
            (data.double() - _by_channel(self.mean, data)) / _by_channel([s or 1.0 for s in self.std], data)
        ).float()

    def decode(self, x: Tensor) -> Tensor:
        """Values stop only where their type does."""
        values, kind = x.double() * _by_channel(self.std, x) + _by_channel(self.mean, x), getattr(torch, self.dtype)
        if kind == torch.bool:
            return values > 0.5
        if kind.is_floating_point:
            return values.clamp(torch.finfo(kind).min, torch.finfo(kind).max).to(kind)
        # float64 rounds the largest 64-bit integers up, past their type.
        return values.round().clamp(torch.iinfo(kind).min, int(torch.iinfo(kind).max * (1 - 2**-52) + 0.5)).to(kind)


def _by_channel(numbers: Sequence[float], like: Tensor) -> Tensor:
    return upload(torch.tensor(numbers, dtype=torch.float64), like.device).view(-1, *[1] * (like.ndim - 2))
