"""The moving average of the weights."""

import torch
from torch import nn

from imgflow.config import schema


def ema_decay(settings: schema.Ema, step: int, batch_size: int) -> float:
    """The half-life grows with the samples seen, so that the random start is forgotten at once."""
    half_life = min(settings.half_life, settings.ramp * step * batch_size)
    return float(0.5 ** (batch_size / half_life)) if half_life else 0.0


class Average:
    def __init__(self, average: nn.Module, live: nn.Module) -> None:
        pairs = [pair for pair in zip(average.parameters(), live.parameters(), strict=True) if pair[1].requires_grad]
        self.averaged, self.live = [pair[0].data for pair in pairs], [pair[1].data for pair in pairs]
        self.buffers = list(average.buffers()), list(live.buffers())

    def update(self, decay: float) -> None:
        torch._foreach_lerp_(self.averaged, self.live, 1 - decay)
        if self.buffers[0]:
            torch._foreach_copy_(*self.buffers)
