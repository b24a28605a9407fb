"""The `data` settings of images."""

from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.values import Help

Augment = Literal["none", "flip", "dihedral", "edm"]
Crop = Literal["center", "celeba140", "celeba148", "celeba128"]


@dataclass(frozen=True)
class ImageData:
    source: Annotated[str, Help("Give digits, cifar10, celeba, a folder, zip, parquet, npz or Hugging Face id.")]
    size: Annotated[int, Help("pixels a side", least=4, most=1024)] = 64
    channels: Annotated[int | None, Help("1 or 3; default: 1 if every picture is grey", least=1, most=3)] = None
    crop: Annotated[Crop, Help("center is the largest square")] = "center"
    limit: Annotated[int | None, Help("use a fixed random choice of this many pictures", least=1)] = None
    augment: Annotated[Augment, Help("dihedral is all 8 turns and mirrors; edm never shows in samples")] = "none"
    augment_probability: Annotated[float, Help("of each of edm's changes", least=0, most=1)] = 0.12
    labels: Annotated[bool, Help("condition on the labels, or on the names of the subfolders")] = False
    label_dropout: Annotated[float, Help("share of labels hidden, for guidance", least=0, most=0.9)] = 0.1
    skip_bad: Annotated[bool, Help("leave out files that can't be read")] = False

    def __post_init__(self) -> None:
        if self.channels == 2:
            raise ValueError("channels must be 1 or 3")
