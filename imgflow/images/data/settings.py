"""The `data` settings of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.sources.settings import Reading

BUILT_IN_SOURCES = ("digits", "cifar10", "cifar10_torchvision", "celeba")
Augment = Literal["none", "flip", "dihedral", "edm"]
Crop = Literal["center", "celeba140", "celeba148", "celeba128"]


@dataclass(frozen=True, kw_only=True)
class PictureReading(Reading):
    """The settings that a refusal may ask for, which `imgflow eval` takes too."""

    range: Annotated[tuple[float, ...] | None, Help("[black,white] of pictures of over 8 bits; default: found")] = None
    skip_bad: Annotated[bool, Help("leave out files that can't be read")] = False

    def __post_init__(self) -> None:
        if self.range is not None and not (len(self.range) == 2 and self.range[0] < self.range[1]):
            raise UserError("range must be [low,high], such as [0,4095]")


@dataclass(frozen=True)
class ImageData(PictureReading):
    source: Annotated[str, Help("Give digits, cifar10, celeba, a folder, zip, tar, parquet, npz or Hugging Face id.")]
    size: Annotated[int | tuple[int, ...], Help("pixels a side, or [height,width]", least=4, most=1024)] = 64
    channels: Annotated[int | None, Help("1 or 3; default: 1 if every picture is grey", least=1, most=3)] = None
    crop: Annotated[Crop, Help("center is the largest part of that shape")] = "center"
    limit: Annotated[int | None, Help("use a fixed random choice of this many pictures", least=1)] = None
    augment: Annotated[Augment, Help("dihedral is all 8 turns and mirrors; edm tells the network what it did")] = "none"
    augment_probability: Annotated[float, Help("of each of edm's changes", least=0, most=1)] = 0.12
    labels: Annotated[bool, Help("condition on the labels, or on the names of the subfolders")] = False
    label_column: Annotated[str | None, Help("the column of labels, or folder; default: found")] = None
    label_dropout: Annotated[float, Help("share of labels hidden, for guidance", least=0, most=0.9)] = 0.1
    vae: Annotated[str | None, Help("a diffusers autoencoder, in whose latents the flow runs")] = None
    group_duplicates: Annotated[bool, Help("hold out a picture only together with its near duplicates")] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels == 2:
            raise ValueError("channels must be 1 or 3")
        if self.vae:
            if self.channels == 1:
                raise ValueError("an autoencoder takes 3 channels")
            object.__setattr__(self, "channels", 3)
        object.__setattr__(self, "size", as_size(self.sides))
        if self.sides[0] != self.sides[1] and (self.augment == "dihedral" or self.crop != "center"):
            raise ValueError("augment=dihedral and CelebA's crops are for squares")

    @property
    def sides(self) -> tuple[int, int]:
        sides = (self.size,) * 2 if isinstance(self.size, int) else self.size
        if len(sides) != 2:
            raise UserError("size must be one number, or [height,width].")
        return sides[0], sides[1]


def as_size(sides: Sequence[int]) -> int | tuple[int, ...]:
    """The value of `data.size`. A square has one number."""
    return sides[0] if sides[0] == sides[1] else tuple(sides)
