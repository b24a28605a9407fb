"""A stock `UNet2DModel`. Pictures that condition it join its input, and all else its class embedding."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import diffusers
import torch
from torch import Tensor, nn

from imgflow.config.values import Help
from imgflow.flow import Objective
from imgflow.images.data.settings import ImageData, as_size
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.card import Card
from imgflow.models.embeddings import StepEmbedding, condition_embedding
from imgflow.models.weights import copy_weights, read_weights, write_weights
from imgflow.runtime.files import read_json, write_json

USUAL_VAE_FACTOR, WRAPPED_MARGIN = 8, 2
UNET_WEIGHTS, EXTRA_WEIGHTS = "unet/diffusion_pytorch_model.safetensors", "conditioning.safetensors"


@dataclass(frozen=True)
class UNet(Backbone):
    channels: Annotated[tuple[int, ...], Help("of each level; each level halves the size", least=8)] = (32, 64)
    layers: Annotated[int, Help("residual blocks a level", least=1)] = 2
    attention: Annotated[tuple[int, ...], Help("the levels with attention, by their shorter sides", least=1)] = ()
    dropout: Annotated[float, Help("in the residual blocks", least=0, most=0.9)] = 0.0
    time_scale: Annotated[int, Help("the U-Net's timestep is t times this", least=1)] = 20

    def __post_init__(self) -> None:
        if not self.channels or any(width % 8 for width in self.channels):
            raise ValueError("channels must be multiples of 8")

    @property
    def widest(self) -> int | None:
        return max(self.channels)

    @classmethod
    def defaults_for(cls, data: ImageData, objective: Objective) -> dict[str, Any]:
        """A fast time embedding inflates `du/dt`."""
        return {"time_scale": 4} if objective.differentiates_in_time else {}

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> "ImageNetwork":
        """`like` may also be a bare `UNet2DModel`."""
        config: Any = getattr(like, "unet", like).config if like else unet_config(self, inputs.shape)
        pictures = sum(size.n for size in inputs.conditions.values() if size.kind == "picture")
        shape = {"in_channels": inputs.shape[0] + pictures, "sample_size": as_size(inputs.shape[1:])}
        return ImageNetwork(dict(config) | shape, self, inputs)

    def inherit(self, source: Any, target: Any, changed: Collection[str]) -> None:
        """A new picture that conditions it starts with no effect."""
        first = "unet.conv_in.weight"
        copy_weights(source, target, skip=(first, *(f"extras.{name}." for name in changed)))
        old, new = source.get_parameter(first), target.get_parameter(first)
        kept = new.shape[1] if old.shape == new.shape and "condition" not in changed else target.channels
        new.data.zero_()[:, :kept] = old.data[:, :kept]

    def load(self, inputs: Inputs, folder: Path) -> "ImageNetwork":
        network = ImageNetwork(read_json(folder / "unet/config.json"), self, inputs)
        for name, module in network.files.items():
            read_weights(module, folder / name)
        return network

    def save(self, network: Any, folder: Path, card: Card[Any]) -> None:
        """diffusers' unconditional pipeline samples a plain field rightly. No other model may pass for one."""
        config = json.loads(network.unet.to_json_string()) | ({"class_embed_type": None} if network.plain else {})
        write_json(folder / "unet/config.json", config)
        for name, module in network.files.items():
            write_weights(module, folder / name)
        plain = card.parametrization == "field" and network.plain and not card.data.keys() & {"standard", "vae"}
        index = {"_class_name": "DDPMPipeline" if plain else "ImgflowPipeline", "unet": ["diffusers", "UNet2DModel"]}
        if card.parametrization == "field":
            index["scheduler"] = ["diffusers", "FlowMatchEulerDiscreteScheduler"]
            scheduler = {"_class_name": index["scheduler"][1], "num_train_timesteps": self.time_scale, "shift": 1.0}
            write_json(folder / "scheduler/scheduler_config.json", scheduler)
        write_json(folder / "model_index.json", index)

    def time_matrices(self, network: nn.Module) -> list[nn.Parameter]:
        return [weight for name, weight in network.named_parameters() if "time_emb" in name]

    def inner_layer(self, network: nn.Module) -> nn.Module:
        return network.get_submodule("unet.mid_block")


class AutoUNet(UNet):
    """Its levels go down to about 4 pixels, are wide below 32, and have attention near 16."""

    @classmethod
    def defaults_for(cls, data: ImageData, objective: Objective) -> dict[str, Any]:
        sizes = [shorter := max(1, min(data.sides) // (USUAL_VAE_FACTOR if data.vae else 1))]
        while sizes[-1] > 16 or (sizes[-1] >= 8 and sizes[-1] % 2 == 0):
            sizes.append(sizes[-1] // 2)
        sizes = level_sides(shorter, len(sizes))
        return super().defaults_for(data, objective) | {
            "channels": (128, *(256 if side < 32 else 128 for side in sizes[1:])),
            "attention": tuple(side for side in sizes[1:] if 12 <= side < 24),
        }


@dataclass(frozen=True)
class SizedUNet(UNet):
    """For data whose size is known only once it is read. It is wider and deeper for larger data."""

    channels: Annotated[tuple[int, ...], Help("of each level; default: by the data's shape", least=8)] = ()
    layers: Annotated[int, Help("residual blocks a level", least=1)] = 1

    def __post_init__(self) -> None:
        if self.channels:
            super().__post_init__()

    @property
    def widest(self) -> int | None:
        return max(self.channels, default=None)

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> "ImageNetwork":
        channels, *sides = inputs.shape
        # The first level must be wide enough to carry every channel's noise through.
        width = max(32 if math.prod(sides) <= 48**2 else 64, 32 * math.ceil(channels / 8))
        levels = max(2, math.ceil(math.log2(max(sides) / 12)) + 1)
        widths = self.channels or tuple(max(width, min(width << (level + 1) // 2, 256)) for level in range(levels))
        return UNet.build(replace(self, channels=widths), inputs, like)


def level_sides(side: int, levels: int) -> list[int]:
    """From the padded side down."""
    return [math.ceil(side / 2 ** (levels - 1)) << level for level in reversed(range(levels))]


def unet_config(settings: UNet, shape: Sequence[int]) -> dict[str, Any]:
    """The arguments of `UNet2DModel`."""
    sides, unit = level_sides(min(shape[1:]), len(settings.channels)), math.gcd(*settings.channels)
    kinds = ["Attn" if side in settings.attention else "" for side in sides]
    return {
        "sample_size": as_size(shape[1:]),
        "in_channels": shape[0],
        "out_channels": shape[0],
        "block_out_channels": list(settings.channels),
        "layers_per_block": settings.layers,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "attention_head_dim": math.gcd(64, *settings.channels[1:] or settings.channels),
        # A group of one channel would normalise the time embedding away.
        "norm_num_groups": math.gcd(32, unit // 4),
    }


class ImageNetwork(nn.Module):
    """A condition that is hidden or left out adds nothing. Sides that can't be halved are padded with zeros."""

    def __init__(self, config: dict[str, Any], settings: UNet, inputs: Inputs) -> None:
        from imgflow.images.networks.layers import speed_up

        super().__init__()
        self.time_scale = settings.time_scale
        self.channels, self.multiple = inputs.shape[0], 2 ** (len(config["block_out_channels"]) - 1)
        embedded = {name: size for name, size in inputs.conditions.items() if size.kind != "picture"}
        self.pictures = [name for name in inputs.conditions if name not in embedded]
        # Convolutions can't see across an edge, so a side that wraps around gets a margin from its other end.
        sides = zip(inputs.shape[1:], inputs.periodic, strict=True)
        self.margins = [min(WRAPPED_MARGIN, side) * wraps for side, wraps in sides]
        is_padded = any(side % self.multiple for side in inputs.shape[1:])
        # Whether it samples as the U-Net alone.
        self.plain = not (inputs.takes_step or is_padded) and inputs.conditions.keys() <= {"augment"}
        extended = inputs.takes_step or embedded
        config = config | {"dropout": settings.dropout, "class_embed_type": "identity" if extended else None}
        self.unet = diffusers.UNet2DModel.from_config({k: v for k, v in config.items() if not k.startswith("_")})
        # Every block starts as the identity, so that the first steps need not undo a random function.
        for name, weight in self.unet.named_parameters():
            if name.endswith(("bias", "conv2.weight", "to_out.0.weight", "conv_out.weight")):
                nn.init.zeros_(weight)
            elif name.endswith("samplers.0.conv.weight"):
                nn.init.dirac_(weight)
        self.width = self.unet.time_embedding.linear_2.out_features
        self.extras = nn.ModuleDict({"step": StepEmbedding(self.width)} if inputs.takes_step else {})
        self.extras.update({name: condition_embedding(size, self.width) for name, size in embedded.items()})
        speed_up(self.unet)

    @property
    def files(self) -> dict[str, nn.Module]:
        return {UNET_WEIGHTS: self.unet} | ({EXTRA_WEIGHTS: self.extras} if self.extras else {})

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **conditions: Tensor) -> Tensor:
        given = {"step": d, **conditions}
        parts = [layer(given[name]) for name, layer in self.extras.items() if name in given]
        extra = sum(parts, x.new_zeros(len(x), self.width)) if self.extras else None
        height, width = x.shape[2:]
        if self.pictures:
            x = torch.cat([x, *(conditions[name] for name in self.pictures)], 1)
        top, left = self.margins
        if top or left:
            x = nn.functional.pad(x, (left, left, top, top), "circular")
        if x.shape[2] % self.multiple or x.shape[3] % self.multiple:
            x = nn.functional.pad(x, (0, -x.shape[3] % self.multiple, 0, -x.shape[2] % self.multiple))
        x = x.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.unet(x, t * self.time_scale, extra, return_dict=False)[0]
        # A DDPM that learnt its variance has further channels.
        return output[:, : self.channels, top : top + height, left : left + width]
