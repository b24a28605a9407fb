"""Faster ways through the layers of a stock U-Net. They compute the same function from the same weights."""

from typing import Any, Self

import torch
from diffusers.models.attention_processor import Attention, AttnProcessor, AttnProcessor2_0
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn

SHORT_ATTENTION = 1024  # positions; beyond, the fused kernel's saving of memory matters more


class Residual(ResnetBlock2D):
    """In training mode diffusers' block leaves the channels-last layout, and every later layer converts it back."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.training = False  # its dropout has a flag of its own
        return self


class Upsample(Upsample2D):
    """Doubling and a 3x3 convolution are one transposed 4x4 convolution, with 4/9 of the products."""

    def forward(self, x: Tensor, *_: object) -> Tensor:
        kernel = nn.functional.pad(self.conv.weight, (1, 1, 1, 1))
        kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
        kernel = (kernel[..., 1:] + kernel[..., :-1]).flip(2, 3).transpose(0, 1)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        return nn.functional.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)


class GroupNorm(nn.GroupNorm):
    """It trains in fp32 on a CPU, as autocast has it on CUDA: the half-precision gradient is several times slower."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()).to(x.dtype) if _trains_in_half_on_cpu(x) else super().forward(x)


class Dropout(nn.Dropout):
    """A CPU draws its random numbers one at a time, so there each number masks four values."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu and x.ndim == 4):
            return super().forward(x)
        bits = torch.randint(-(2**63), 2**63 - 1, (x.numel() // 4 + 1,)).view(torch.int16)[: x.numel()]
        kept = bits.view(x.movedim(1, 3).shape).movedim(3, 1) >= round(self.p * 2**16) - 2**15
        return x * kept.to(x.dtype).div_(1 - self.p)


class AttentionKernel:
    """On a CPU, two plain matrix products in half precision take half the time of the fused kernel."""

    def __init__(self) -> None:
        self.plain, self.fused = AttnProcessor(), AttnProcessor2_0()

    def __call__(self, layer: Attention, x: Tensor, temb: Tensor | None = None, **others: Any) -> Tensor:
        plain = _trains_in_half_on_cpu(x) and x[0, 0].numel() <= SHORT_ATTENTION
        output: Tensor = (self.plain if plain else self.fused)(layer, x, temb=temb, **others)
        return output


def speed_up(unet: nn.Module) -> None:
    faster = {ResnetBlock2D: Residual, nn.GroupNorm: GroupNorm, nn.Dropout: Dropout}
    for layer in unet.modules():
        if isinstance(layer, Attention):
            layer.set_processor(AttentionKernel())
        elif isinstance(layer, Upsample2D) and layer.use_conv:
            layer.__class__ = Upsample
        elif type(layer) in faster:
            layer.__class__ = faster[type(layer)]
    unet.to(memory_format=torch.channels_last)


def _trains_in_half_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.element_size() == 2 and torch.is_grad_enabled()
