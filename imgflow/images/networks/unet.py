"""A stock `UNet2DModel`, with the step size and the conditions added through its class embedding."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import diffusers
import torch
from torch import Tensor, nn

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.flow import Objective
from imgflow.images.data.settings import ImageData
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.card import Card
from imgflow.models.embeddings import StepEmbedding, condition_embedding
from imgflow.models.weights import read_weights, write_weights
from imgflow.runtime.files import read_json, write_json

UNET_WEIGHTS, EXTRA_WEIGHTS = "unet/diffusion_pytorch_model.safetensors", "conditioning.safetensors"


@dataclass(frozen=True)
class UNet(Backbone):
    channels: Annotated[tuple[int, ...], Help("of each level; each level halves the size", least=8)] = (32, 64)
    layers: Annotated[int, Help("residual blocks a level", least=1)] = 2
    attention: Annotated[tuple[int, ...], Help("sizes of the levels with attention", least=1)] = ()
    dropout: Annotated[float, Help("in the residual blocks", least=0, most=0.9)] = 0.0
    time_scale: Annotated[int, Help("the U-Net's timestep is t times this", least=1)] = 1000

    def __post_init__(self) -> None:
        if not self.channels or any(width % 8 for width in self.channels):
            raise ValueError("channels must be multiples of 8")

    @classmethod
    def defaults_for(cls, data: ImageData, objective: Objective) -> dict[str, Any]:
        """A fast time embedding inflates `du/dt`."""
        return {"time_scale": 4} if objective.differentiates_in_time else {}

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> "ImageNetwork":
        """`like` may also be a bare `UNet2DModel`."""
        config: Any = (
            getattr(like, "unet", like).config if like else unet_config(self, inputs.shape[1], inputs.shape[0])
        )
        return ImageNetwork(dict(config), self, inputs)

    def load(self, inputs: Inputs, folder: Path) -> "ImageNetwork":
        network = ImageNetwork(read_json(folder / "unet/config.json"), self, inputs)
        for name, module in network.files.items():
            read_weights(module, folder / name)
        return network

    def save(self, network: Any, folder: Path, card: Card) -> None:
        """diffusers' unconditional pipeline samples a plain field rightly. No other model may pass for one."""
        config = json.loads(network.unet.to_json_string()) | ({"class_embed_type": None} if network.plain else {})
        write_json(folder / "unet/config.json", config)
        for name, module in network.files.items():
            write_weights(module, folder / name)
        plain = card.parametrization == "field" and network.plain
        index = {"_class_name": "DDPMPipeline" if plain else "ImgflowPipeline", "unet": ["diffusers", "UNet2DModel"]}
        if card.parametrization == "field":
            index["scheduler"] = ["diffusers", "FlowMatchEulerDiscreteScheduler"]
            scheduler = {"_class_name": index["scheduler"][1], "num_train_timesteps": self.time_scale, "shift": 1.0}
            write_json(folder / "scheduler/scheduler_config.json", scheduler)
        write_json(folder / "model_index.json", index)

    def inner_layer(self, network: nn.Module) -> nn.Module:
        return network.get_submodule("unet.mid_block")


class AutoUNet(UNet):
    """Its levels go down to about 4 pixels, are wide below 32, and have attention near 16."""

    @classmethod
    def defaults_for(cls, data: ImageData, objective: Objective) -> dict[str, Any]:
        sizes = [data.size]
        while sizes[-1] > 16 or (sizes[-1] >= 8 and sizes[-1] % 2 == 0):
            sizes.append(sizes[-1] // 2)
        return super().defaults_for(data, objective) | {
            "channels": (128, *(256 if side < 32 else 128 for side in sizes[1:])),
            "attention": tuple(side for side in sizes[1:] if 12 <= side < 24),
        }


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
    """A condition that is hidden or left out adds nothing to the embedding."""

    def __init__(self, config: dict[str, Any], settings: UNet, inputs: Inputs) -> None:
        from imgflow.images.networks.layers import ResnetBlock2D, speed_up

        super().__init__()
        self.time_scale = settings.time_scale
        self.plain = not inputs.takes_step and inputs.conditions.keys() <= {"augment"}  # it samples as the U-Net alone
        extended = inputs.takes_step or inputs.conditions
        config = config | {"dropout": settings.dropout, "class_embed_type": "identity" if extended else None}
        self.unet = diffusers.UNet2DModel.from_config({k: v for k, v in config.items() if not k.startswith("_")})
        last = [block.conv2 for block in self.unet.modules() if isinstance(block, ResnetBlock2D)]
        for convolution in (*last, self.unet.conv_out):
            nn.init.zeros_(convolution.weight)
            nn.init.zeros_(convolution.bias)
        self.width = self.unet.time_embedding.linear_2.out_features
        self.extras = nn.ModuleDict({"step": StepEmbedding(self.width)} if inputs.takes_step else {})
        self.extras.update({name: condition_embedding(size, self.width) for name, size in inputs.conditions.items()})
        speed_up(self.unet)

    @property
    def files(self) -> dict[str, nn.Module]:
        return {UNET_WEIGHTS: self.unet} | ({EXTRA_WEIGHTS: self.extras} if self.extras else {})

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **conditions: Tensor) -> Tensor:
        given = {"step": d, **conditions}
        parts = [layer(given[name]) for name, layer in self.extras.items() if name in given]
        extra = sum(parts, x.new_zeros(len(x), self.width)) if self.extras else None
        x = x.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.unet(x, t * self.time_scale, extra, return_dict=False)[0]
        # A DDPM that learnt its variance has further channels.
        return output[:, : x.shape[1]]
