"""The codec of pictures."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from imgflow.models.codecs import Codec, Standardised


class Pixels(Codec):
    """uint8 N x C x H x W, scaled to -1..1."""

    whole_numbers, log_scale = True, math.log(127.5)

    def takes(self, data: Tensor) -> bool:
        return data.dtype == torch.uint8

    def encode(self, data: Tensor) -> Tensor:
        return data.float() / 127.5 - 1

    def decode(self, x: Tensor) -> Tensor:
        return ((x + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def codec_of(described: Mapping[str, Any]) -> Codec:
    """From what a card says of its data."""
    return Standardised(**described["standard"]) if "standard" in described else Pixels()
