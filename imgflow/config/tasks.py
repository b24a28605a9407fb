"""The settings classes of each task."""

from dataclasses import dataclass

from imgflow.config.schema import Sampling
from imgflow.images.data.settings import ImageData
from imgflow.images.settings import ImageEval, UNet
from imgflow.points.settings import Mlp, PointData, PointEval
from imgflow.text.settings import Bert, TextData, TextEval, TextSampling


@dataclass(frozen=True)
class Sections:
    data: type
    model: type
    sample: type
    eval: type


SECTIONS = {
    "images": Sections(ImageData, UNet, Sampling, ImageEval),
    "points": Sections(PointData, Mlp, Sampling, PointEval),
    "text": Sections(TextData, Bert, TextSampling, TextEval),
}
