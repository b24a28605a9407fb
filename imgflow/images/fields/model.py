"""A model of fields: one of images, with a codec that standardises, and arrays as its files."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from torch import nn

from imgflow.config.choices import Menu
from imgflow.config.recipes import Settings
from imgflow.config.resolve import Config, Schema
from imgflow.config.schema import Eval, Sampling
from imgflow.config.values import Help
from imgflow.images.conditions import CONDITIONS, Paired
from imgflow.images.data.sources import format_of
from imgflow.images.fields.reading import read_fields
from imgflow.images.fields.settings import FieldData, FieldReading
from imgflow.images.model import ImageModel
from imgflow.images.networks.menu import BACKBONES
from imgflow.images.networks.unet import SizedUNet
from imgflow.images.settings import condition_objections
from imgflow.models.backbones import Backbone
from imgflow.models.conditions import Condition
from imgflow.sources.names import local_files

MODELS = {"unet_auto": SizedUNet} | {
    name: BACKBONES[name] for name in BACKBONES if name not in ("unet_auto", "pretrained")
}


@dataclass(frozen=True)
class FieldEval(Eval):
    n: Annotated[int, Help("fields in an evaluation", least=2)] = 256


@dataclass(frozen=True, kw_only=True)
class PairedFields(Paired):
    arrays: Annotated[tuple[str, ...], Help("which arrays of an npz or HDF5 file are the inputs")] = ()
    axes: Annotated[str | None, Help("the order of the inputs' axes; default: as data.axes")] = None


FIELD_CONDITIONS = {name: kind for name, kind in CONDITIONS.entries.items() if name != "colour"} | {
    "paired": PairedFields
}


def objections(config: Config[FieldData, FieldEval]) -> Iterator[str]:
    return condition_objections(config)


class FieldModel(ImageModel):
    schema = Schema(
        FieldData,
        Sampling,
        FieldEval,
        Menu(MODELS, (nn.Module, Backbone)),
        Menu(FIELD_CONDITIONS, (Condition,)),
        objections,
        ["condition.source"],
    )
    usual_output, scales_files = "n=64 out=fields.npy", False
    reading = FieldReading()  # of the files of `input=`

    @property
    def channels(self) -> list[str]:
        return self.card.data["channels"]

    def reading_as(self, reading: FieldReading) -> Self:
        other = copy(self)
        other.reading = reading
        return other

    def architecture(self) -> Settings:
        return {key: value for key, value in super().architecture().items() if not key.startswith("data.")}

    def _data_defaults(self) -> Settings:
        return {}

    def read(self, source: str, as_input: bool, fit: tuple[int, int] | None) -> Iterator[tuple[str, np.ndarray]]:
        return read_fields(source, self.reading, self.card.data["input"]["channels"] if as_input else self.shape[0])

    def read_masks(self, source: str, fit: tuple[int, int] | None) -> Iterator[tuple[str, np.ndarray]]:
        """Pictures, or arrays that are not 0 where a value is to be filled."""
        if any(format_of(file.name) == "pictures" and "tif" not in file.suffix.lower() for file in local_files(source)):
            return super().read_masks(source, None)
        return ((name, values != 0) for name, values in read_fields(source, FieldReading(), 1))
