"""From pictures to the space in which they flow, and back. A codec runs before the noise is drawn and paired."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Pixels:
    """uint8 N x C x H x W, scaled to -1..1. Another codec has the same three methods."""

    def shape(self, pictures: Sequence[int]) -> tuple[int, ...]:
        """Of one sample as it flows."""
        return tuple(pictures)

    def encode(self, pixels: Tensor) -> Tensor:
        return pixels.float() / 127.5 - 1

    def decode(self, x: Tensor) -> Tensor:
        return ((x + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
