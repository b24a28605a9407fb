"""The codecs of pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from imgflow.images.networks.vae import Vae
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


@dataclass(frozen=True)
class Latents(Codec):
    """It follows `Pixels`: from pictures in -1..1 to an autoencoder's latents, standardised by channel."""

    vae: Vae
    factor: int
    standard: Standardised
    precision: str = "auto"

    def shape(self, data: Sequence[int]) -> tuple[int, ...]:
        return len(self.standard.mean), data[1] // self.factor, data[2] // self.factor

    def encode(self, data: Tensor) -> Tensor:
        return self.standard.encode(self.vae.encode(data, self.precision))

    def decode(self, x: Tensor) -> Tensor:
        return self.vae.decode(self.standard.decode(x), self.factor, self.precision)


def codec_of(described: Mapping[str, Any]) -> Codec:
    """From what a card says of its data."""
    return Standardised(**described["standard"]) if "standard" in described else Pixels()
