"""A stock `UNet2DModel`, with the label, the step size and the augmentation added through its class embedding."""

import math
from typing import Any

import torch
from diffusers import UNet2DModel
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from imgflow.errors import UserError
from imgflow.images.data.augment import PARAMETERS
from imgflow.images.networks.layers import speed_up
from imgflow.images.settings import UNet
from imgflow.models.embeddings import StepEmbedding


def unet_config(settings: UNet, size: int, channels: int) -> dict[str, Any]:
    """The arguments of `UNet2DModel`."""
    levels, unit = len(settings.channels), math.gcd(*settings.channels)
    multiple = 2 ** (levels - 1)
    if size % multiple:
        below = size // multiple * multiple
        sizes = " or ".join(str(near) for near in (below, below + multiple) if near)
        raise UserError(f"data.size={size} can't be halved {levels - 1} times, as this U-Net needs. Use {sizes}.")
    kinds = ["Attn" if size >> level in settings.attention else "" for level in range(levels)]
    return {
        "sample_size": size,
        "in_channels": channels,
        "out_channels": channels,
        "block_out_channels": list(settings.channels),
        "layers_per_block": settings.layers,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "attention_head_dim": math.gcd(64, *settings.channels[1:] or settings.channels),
        # A group of one channel would normalise the time embedding away.
        "norm_num_groups": math.gcd(32, unit // 4),
    }


class ImageNetwork(nn.Module):
    """Label number `classes` means no label. It adds nothing to the embedding, and nor do zeros in the others."""

    def __init__(self, config: dict[str, Any], settings: UNet, takes_step: bool, classes: int, augmented: bool) -> None:
        super().__init__()
        self.time_scale = settings.time_scale
        self.plain = not (takes_step or classes)  # whether it samples as the U-Net alone does
        extended = {
            "dropout": settings.dropout,
            "class_embed_type": None if self.plain and not augmented else "identity",
        }
        self.unet = UNet2DModel.from_config({k: v for k, v in config.items() if not k.startswith("_")} | extended)
        last = [block.conv2 for block in self.unet.modules() if isinstance(block, ResnetBlock2D)]
        for convolution in (*last, self.unet.conv_out):
            nn.init.zeros_(convolution.weight)
            nn.init.zeros_(convolution.bias)
        width = self.unet.time_embedding.linear_2.out_features
        self.extras = nn.ModuleDict()
        if takes_step:
            self.extras["step"] = StepEmbedding(width)
        if classes:
            self.extras["label"] = nn.Embedding.from_pretrained(torch.zeros(classes + 1, width), False, classes)
        if augmented:
            self.extras["augment"] = nn.Linear(PARAMETERS, width, bias=False)
            nn.init.zeros_(self.extras["augment"].get_parameter("weight"))
        speed_up(self.unet)

    def forward(
        self, x: Tensor, t: Tensor, d: Tensor, label: Tensor | None = None, augment: Tensor | None = None
    ) -> Tensor:
        inputs = {"step": d, "label": label, "augment": x.new_zeros(len(x), PARAMETERS) if augment is None else augment}
        extra = sum(layer(inputs[name]) for name, layer in self.extras.items()) if self.extras else None
        x = x.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.unet(x, t * self.time_scale, extra, return_dict=False)[0]
        # A DDPM that learnt its variance has further channels.
        return output[:, : x.shape[1]]
