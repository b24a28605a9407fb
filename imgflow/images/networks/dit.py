"""A diffusion transformer after LightningDiT (Yao et al. 2025), for latents and for patches of pixels.

Tokens keep their grid: an activation is rows x columns x N x width. With the batch inside, the modulation runs over
long stretches of memory, and the rotary positions are one batched product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional

from imgflow.config.values import Help
from imgflow.flow import Objective
from imgflow.models.backbones import WEIGHTS, Backbone, Inputs
from imgflow.models.embeddings import WAVES, StepEmbedding, condition_embedding, waves

LATENT_CHANNELS = (4, 16, 32)
PIXEL_TOKENS, LATENT_TOKENS = 256, 1024  # the most that a default patch leaves
SHORT_ATTENTION = 256  # tokens; beyond, the fused kernel's saving of memory matters more
EPSILON = 1e-6


@dataclass(frozen=True)
class DiT(Backbone):
    width: Annotated[int, Help("of a token", least=16)] = 192
    depth: Annotated[int, Help("transformer blocks", least=1)] = 6
    heads: Annotated[int | None, Help("of attention; default: width / 64, or 4 below a width of 192", least=1)] = None
    patch: Annotated[int | None, Help("the side of a token's patch; default: by the data's shape", least=1)] = None
    dropout: Annotated[float, Help("in the MLPs", least=0, most=0.9)] = 0.0
    time_scale: Annotated[int, Help("the highest frequency in the embedding of t", least=2)] = 20

    def __post_init__(self) -> None:
        if self.width % (4 * self.head_count):
            raise ValueError(f"width must be a multiple of 4 times the number of heads, which is {self.head_count}")

    @property
    def head_count(self) -> int:
        """A narrow network learns much worse with one or two heads."""
        return self.heads or (self.width // 64 if self.width >= 192 else 4)

    @property
    def widest(self) -> int | None:
        """The width of the U-Net whose rate suits it."""
        return self.width * 4 // 3

    @classmethod
    def defaults_for(cls, data: Any, objective: Objective) -> dict[str, Any]:
        """A fast time embedding inflates `du/dt`."""
        return {"time_scale": 4} if objective.differentiates_in_time else {}

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> "Transformer":
        patch = like.patch if isinstance(like, Transformer) else self.patch or default_patch(inputs.shape)
        return Transformer(self, inputs, patch)

    def load(self, inputs: Inputs, folder: Path) -> nn.Module:
        """A model that was fine-tuned to another size has its origin's patch, which only the weights tell."""
        try:
            with safe_open(folder / WEIGHTS, "pt") as file:
                patch = file.get_slice("state.embed.weight").get_shape()[-1]
        except (SafetensorError, FileNotFoundError):
            patch = None  # reading the weights reports it
        return Backbone.load(replace(self, patch=self.patch or patch), inputs, folder)

    def hidden_matrices(self, network: nn.Module) -> list[nn.Parameter]:
        return super().hidden_matrices(network.get_submodule("blocks"))

    def inner_layer(self, network: nn.Module) -> nn.Module:
        return network.get_submodule(f"blocks.{max(0, self.depth // 3 - 1)}")

    @staticmethod
    def as_map(activation: Tensor) -> Tensor:
        """The inner layer's output as N x width x rows x columns. Its last row and column may cover padding."""
        return activation.permute(2, 3, 0, 1)


def grid_of(shape: Sequence[int], patch: int) -> tuple[int, int]:
    return math.ceil(shape[1] / patch), math.ceil(shape[2] / patch)


def default_patch(shape: Sequence[int]) -> int:
    """The smallest power of two that leaves few enough tokens. Only the deepest latents fill a token with one place."""
    most = LATENT_TOKENS if shape[0] in LATENT_CHANNELS else PIXEL_TOKENS
    patch = 1 if shape[0] >= max(LATENT_CHANNELS) and math.prod(shape[1:]) <= PIXEL_TOKENS else 2
    while math.prod(grid_of(shape, patch)) > most:
        patch *= 2
    return patch


def rotations(rows: int, columns: int, size: int) -> Tensor:
    """For each token, the matrix that turns a head of this size: half of its planes by row, and half by column."""
    frequencies = 100 ** -torch.linspace(0, 1, size // 4)
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    angles = (places[..., None] * frequencies).flatten(1)
    cos, sin = angles.cos().diag_embed(), angles.sin().diag_embed()
    return torch.cat([torch.cat([cos, sin], 2), torch.cat([-sin, cos], 2)], 1)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    return (x.flatten(1, 2) @ rotation).view(x.shape)


def normalise(x: Tensor, gain: Tensor | float = 1.0) -> Tensor:
    """RMSNorm. A CPU has no fused kernel for it, but has one for weight norm, which lacks forward derivatives."""
    if not x.is_cpu or forward_ad.unpack_dual(x).tangent is not None:
        return (functional.rms_norm(x, x.shape[-1:], eps=EPSILON) * gain).to(x.dtype)
    lengths = (gain * x.shape[-1] ** 0.5 * x.new_ones(*x.shape[:-1], 1)).to(x.dtype)
    return torch._weight_norm(x.flatten(0, -2).contiguous(), lengths.view(-1, 1)).view(x.shape)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return (normalise(x) * (1 + scale)).add_(shift)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Of tokens x N x heads x size, unscaled. In half precision, a CPU trains plain products several times faster."""
    if q.is_cpu and q.element_size() == 2 and torch.is_grad_enabled() and len(q) <= SHORT_ATTENTION:
        q, k, v = (part.flatten(1, 2).transpose(0, 1).contiguous() for part in (q, k, v))
        return ((q @ k.mT).softmax(-1) @ v).transpose(0, 1)
    q, k, v = (part.movedim(0, 2) for part in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, scale=1.0).movedim(2, 0)


def zeroed(layer: nn.Module) -> nn.Module:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class Block(nn.Module):
    """Attention with QK-norm, then SwiGLU. Its gates start at zero, and so it starts as the identity."""

    def __init__(self, settings: DiT) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.head_count
        hidden = 16 * math.ceil(width / 6)  # 8/3 of the width has the weights of a plain MLP of four times the width
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down, self.dropout = nn.Linear(hidden, width, bias=False), nn.Dropout(settings.dropout)
        self.offsets = nn.Parameter(torch.zeros(6, 1, width))
        self.sharpness = nn.Parameter(torch.ones(self.heads))

    def forward(self, x: Tensor, modulation: Tensor, rotation: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = (modulation + self.offsets).to(x.dtype)
        x = (gate * self.attention(modulate(x, shift, scale), rotation)).add_(x)
        h = modulate(x, mlp_shift, mlp_scale)
        update: Tensor = self.down(self.dropout(functional.silu(self.gate(h)) * self.up(h)))
        return (mlp_gate * update).add_(x)

    def attention(self, x: Tensor, rotation: Tensor) -> Tensor:
        heads = (len(rotation), x.shape[2], self.heads, -1)
        q, k, v = (layer(x).view(heads) for layer in (self.query, self.key, self.value))
        q, k = normalise(q, self.sharpness[:, None] * q.shape[3] ** -0.5), normalise(k)
        output: Tensor = self.out(attend(rotate(q, rotation), rotate(k, rotation), v).reshape(x.shape))
        return output


class Inlet(nn.Module):
    """How a picture enters: as tokens and, if its patches are too large for those, also straight into the output.

    The velocity `(x - x0) / t` holds all the noise of a patch, which a narrower token can't carry (JiT, Li and He
    2025). The skip mixes the picture's channels by a learnt function of the time, and leaves the tokens only `x0`.
    """

    def __init__(self, channels: int, outputs: int, width: int, patch: int) -> None:
        super().__init__()
        self.patch, self.embed = patch, nn.Conv2d(channels, width, patch, patch, bias=False)
        self.mixture = zeroed(nn.Linear(width, outputs * channels)) if 2 * outputs * patch**2 > width else None

    def forward(self, picture: Tensor) -> Tensor:
        padded = functional.pad(picture, (0, -picture.shape[3] % self.patch, 0, -picture.shape[2] % self.patch))
        patches = functional.pixel_unshuffle(padded, self.patch).permute(2, 3, 0, 1)
        return functional.linear(patches.contiguous(), self.embed.weight.flatten(1))

    def skip(self, picture: Tensor, embedding: Tensor) -> Tensor:
        assert self.mixture is not None
        mixture = self.mixture(embedding).view(len(picture), -1, picture.shape[1])
        return (mixture @ picture.flatten(2)).unflatten(2, picture.shape[2:])


class Transformer(nn.Module):
    """All blocks share one modulation, and each adds its own offsets (PixArt's adaLN-single).

    A condition that is hidden or left out adds nothing. No weight depends on the picture's size.
    """

    rotation: Tensor
    places: Tensor

    def __init__(self, settings: DiT, inputs: Inputs, patch: int) -> None:
        super().__init__()
        width, channels, grid = settings.width, inputs.shape[0], grid_of(inputs.shape, patch)
        self.patch, self.time_scale = patch, settings.time_scale
        self.state = Inlet(channels, channels, width, patch)
        self.place = nn.Linear(4 * WAVES, width)
        self.time = nn.Sequential(nn.Linear(2 * WAVES, width), nn.SiLU(), nn.Linear(width, width))
        self.modulation, self.last_modulation = (zeroed(nn.Linear(width, n * width)) for n in (6, 2))
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.out = zeroed(nn.Linear(width, channels * patch**2))
        self.extras = nn.ModuleDict({"step": StepEmbedding(width)} if inputs.takes_step else {})
        self.pictures = [name for name, size in inputs.conditions.items() if size.kind == "picture"]
        for name, size in inputs.conditions.items():
            is_picture = name in self.pictures
            self.extras[name] = (
                zeroed(Inlet(size.n, channels, width, patch)) if is_picture else condition_embedding(size, width)
            )
        # Rotations tell distances in tokens. Places are shares of the picture, which mean the same at every size.
        shares = torch.cartesian_prod(*((torch.arange(side) + 0.5) / side for side in grid))
        self.register_buffer("places", waves(shares.flatten(), 32.0).view(*grid, 1, -1), persistent=False)
        self.register_buffer("rotation", rotations(*grid, width // settings.head_count), persistent=False)

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **conditions: Tensor) -> Tensor:
        given = {"step": d, **conditions}
        pictures: list[tuple[Any, Tensor]] = [(self.state, x), *((self.extras[n], given[n]) for n in self.pictures)]
        parts = [layer(given[n]) for n, layer in self.extras.items() if n in given and n not in self.pictures]
        embedding = functional.silu(sum(parts, self.time(waves(t, self.time_scale))))
        tokens = sum((inlet(picture) for inlet, picture in pictures), self.place(self.places))
        modulation = self.modulation(embedding).view(len(x), 6, -1).transpose(0, 1).contiguous()
        rotation = self.rotation.to(tokens.dtype)
        for block in self.blocks:
            tokens = block(tokens, modulation, rotation)
        patches = self.out(modulate(tokens, *self.last_modulation(embedding).chunk(2, -1)))
        output = functional.pixel_shuffle(DiT.as_map(patches), self.patch)[..., : x.shape[2], : x.shape[3]]
        return sum([inlet.skip(picture, embedding) for inlet, picture in pictures if inlet.mixture is not None], output)
