"""Moving averages of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from imgflow.config import schema
from imgflow.training.flat import Layout, prefixed


def ema_decay(settings: schema.Ema, step: int, batch_size: int, multiple: float = 1.0) -> float:
    """The half-life grows with the samples seen, so that the random start is forgotten at once."""
    half_life = multiple * min(settings.half_life, settings.ramp * step * batch_size)
    return float(0.5 ** (batch_size / half_life)) if half_life else 0.0


class Averages:
    """The main average is the weights of `average`. The others, by the multiple of its half-life, are kept here."""

    def __init__(self, average: nn.Module, live: nn.Module, layout: Layout, others: Sequence[float]) -> None:
        self.layout, self.main = layout, layout.adopt(average)
        self.others = {multiple: self.main.clone() for multiple in others}
        self.buffers = list(average.buffers()), list(live.buffers())

    @property
    def multiples(self) -> list[float]:
        return [1.0, *self.others]

    def update(self, live: Tensor, rates: Tensor) -> None:
        """`rates` are 1 less the decay, for each of `multiples`."""
        for i, weights in enumerate([self.main, *self.others.values()]):
            weights.lerp_(live, rates[i])
        if self.buffers[0]:
            torch._foreach_copy_(*self.buffers)

    @contextmanager
    def in_place(self, multiple: float) -> Iterator[None]:
        """Puts one of the others in the place of the main average."""
        main = self.main.clone()
        try:
            self.main.copy_(self.others[multiple])
            yield
        finally:
            self.main.copy_(main)

    def tensors(self) -> dict[str, Tensor]:
        parts = (prefixed(f"ema_x{multiple:g}", self.layout.views(flat)) for multiple, flat in self.others.items())
        return {name: view for part in parts for name, view in part.items()}
