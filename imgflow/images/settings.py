"""The settings of images."""

from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.schema import Eval
from imgflow.config.values import Help

Features = Literal["inception", "dinov2", "pixels"]


@dataclass(frozen=True)
class UNet:
    channels: Annotated[tuple[int, ...], Help("of each level; each level halves the size", least=8)] = (32, 64)
    layers: Annotated[int, Help("residual blocks a level", least=1)] = 2
    attention: Annotated[tuple[int, ...], Help("sizes of the levels with attention", least=1)] = ()
    dropout: Annotated[float, Help("in the residual blocks", least=0, most=0.9)] = 0.0
    time_scale: Annotated[int, Help("the U-Net's timestep is t times this", least=1)] = 1000

    def __post_init__(self) -> None:
        if not self.channels or any(width % 8 for width in self.channels):
            raise ValueError("channels must be multiples of 8")


def unet_for(size: int) -> dict[str, tuple[int, ...]]:
    """The settings of `model=unet_auto`: levels down to about 4 pixels, wide below 32, and attention near 16."""
    sizes = [size]
    while sizes[-1] > 16 or (sizes[-1] >= 8 and sizes[-1] % 2 == 0):
        sizes.append(sizes[-1] // 2)
    return {
        "model.channels": (128, *(256 if side < 32 else 128 for side in sizes[1:])),
        "model.attention": tuple(side for side in sizes[1:] if 12 <= side < 24),
    }


@dataclass(frozen=True)
class ImageEval(Eval):
    features: Annotated[Features, Help("in which samples are scored")] = "inception"
    weights: Annotated[str | None, Help("Inception's weights file, or DINOv2's folder")] = None
    select: Annotated[
        Literal["distance", "kid", "auto"],
        Help("kid: against held-out pictures, and never a model that copies; auto: kid below 10,000 pictures"),
    ] = "distance"
