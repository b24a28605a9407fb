"""Moving averages of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from imgflow.config import schema


def ema_decay(settings: schema.Ema, step: int, batch_size: int, multiple: float = 1.0) -> float:
    """The half-life grows with the samples seen, so that the random start is forgotten at once."""
    half_life = multiple * min(settings.half_life, settings.ramp * step * batch_size)
    return float(0.5 ** (batch_size / half_life)) if half_life else 0.0


class Averages:
    """The main average is the weights of `average`. The others, by the multiple of its half-life, are kept here."""

    def __init__(self, average: nn.Module, live: nn.Module, settings: schema.Ema, batch_size: int) -> None:
        self.settings, self.batch_size = settings, batch_size
        self.names = [name for name, weight in live.named_parameters() if weight.requires_grad]
        self.main, self.live = ([module.get_parameter(name).data for name in self.names] for module in (average, live))
        self.others = {multiple: [weight.clone() for weight in self.main] for multiple in settings.others}
        self.buffers = list(average.buffers()), list(live.buffers())

    def update(self, step: int) -> None:
        for multiple, weights in ((1.0, self.main), *self.others.items()):
            torch._foreach_lerp_(weights, self.live, 1 - ema_decay(self.settings, step, self.batch_size, multiple))
        if self.buffers[0]:
            torch._foreach_copy_(*self.buffers)

    @contextmanager
    def in_place(self, multiple: float) -> Iterator[None]:
        """Puts one of the others in the place of the main average."""
        main = [weight.clone() for weight in self.main]
        try:
            torch._foreach_copy_(self.main, self.others[multiple])
            yield
        finally:
            torch._foreach_copy_(self.main, main)

    def state(self) -> dict[str, Tensor]:
        return {
            f"ema_x{multiple:g}.{name}": weight
            for multiple, weights in self.others.items()
            for name, weight in zip(self.names, weights, strict=True)
        }
