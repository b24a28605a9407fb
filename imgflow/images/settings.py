"""The settings of images."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.resolve import Config
from imgflow.config.schema import Eval
from imgflow.config.values import Help
from imgflow.images.data.settings import ImageData

Features = Literal["inception", "dinov2", "pixels"]


@dataclass(frozen=True)
class ImageEval(Eval):
    features: Annotated[Features, Help("in which samples are scored")] = "inception"
    weights: Annotated[str | None, Help("Inception's weights file, or DINOv2's folder")] = None
    select: Annotated[
        Literal["distance", "kid", "auto"],
        Help("kid: against held-out pictures, and never a model that copies; auto: kid below 10,000 pictures"),
    ] = "distance"


def objections(config: Config[ImageData, ImageEval]) -> Iterator[str]:
    data = config.data
    if forward := getattr(config.model.kind, "forward", None):
        found = inspect.getfullargspec(forward)
        passed = {"augment": data.augment == "edm", "label": data.labels, "condition": config.condition.own}
        for name in passed:
            if passed[name] and not found.varkw and name not in (*found.args, *found.kwonlyargs):
                yield f"With these settings the network is called with `{name}`. Add that argument to its forward."
    if config.sample.guidance and not ((data.labels and data.label_dropout) or config.condition.build().dropout):
        yield "sample.guidance needs a condition that training sometimes hides. Set data.labels=true."
    if config.model.name == "pretrained" and not config.general.init_from:
        yield "model=pretrained is the U-Net of a diffusers DDPM. Name one with init_from."
