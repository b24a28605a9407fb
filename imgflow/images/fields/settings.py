"""The `data` settings of fields."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.sources.settings import Reading

AUTO = "auto"
Periodic = Literal["auto", "none", "h", "w", "hw"]


@dataclass(frozen=True, kw_only=True)
class FieldReading(Reading):
    """The settings that a refusal may ask for."""

    axes: Annotated[str, Help("the order of an array's axes, such as nhwc, nchw, nhw, hwc, chw or hw")] = AUTO
    arrays: Annotated[tuple[str, ...], Help("which arrays of an npz or HDF5 file; several become channels")] = ()

    def __post_init__(self) -> None:
        if self.axes != AUTO and not re.fullmatch("c?hn*w", "".join(sorted(self.axes))):
            raise UserError(
                "axes must be auto, or a letter for each axis, such as nchw: h for the rows, w for the columns, c for "
                "the channels, and n for each axis that counts fields"
            )


@dataclass(frozen=True)
class FieldData(FieldReading):
    source: Annotated[str, Help("Give an npy, npz, HDF5 or TIFF file, a folder or zip of them, or a Hugging Face id.")]
    limit: Annotated[int | None, Help("use a fixed random choice of this many fields", least=1)] = None
    periodic: Annotated[Periodic, Help("which sides wrap around: h is top to bottom, and w left to right")] = "auto"
    augment: Annotated[Literal["none", "flip", "dihedral"], Help("dihedral is all 8 turns and mirrors")] = "none"
