"""The settings of images."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from imgflow.config.resolve import Config
from imgflow.config.schema import Eval
from imgflow.config.values import Help
from imgflow.images.conditions import PictureCondition
from imgflow.images.data.settings import ImageData
from imgflow.models.conditions import Condition

Features = Literal["inception", "dinov2", "resnet", "pixels"]


@dataclass(frozen=True)
class ImageEval(Eval):
    features: Annotated[Features, Help("in which samples are scored")] = "inception"
    weights: Annotated[str | None, Help("Inception's weights file, or the folder of DINOv2 or ResNet")] = None
    select: Annotated[
        Literal["distance", "kid", "auto"],
        Help("kid: against held-out pictures, and never a model that copies; auto: kid below 10,000 pictures"),
    ] = "distance"


def objections(config: Config[ImageData, ImageEval]) -> Iterator[str]:
    data = config.data
    yield from condition_objections(config, data.labels, data.labels and bool(data.label_dropout))
    yield from size_objections(config.condition.build(), data.sides)
    yield from _of_latents(config)
    if config.model.name == "pretrained" and not config.general.init_from:
        yield "model=pretrained is the U-Net of a diffusers DDPM. Name one with init_from."


def _of_latents(config: Config[ImageData, ImageEval]) -> Iterator[str]:
    data, aligns = config.data, config.align.name != "none"
    if (data.vae or config.align.options.get("cache")) and data.augment not in ("none", "flip"):
        yield "Latents and alignment targets are cached, so data.augment must be flip or none."
    if data.vae and getattr(config.condition.build(), "start", None) == "input":
        yield "A flow of latents can't start from a picture. Set condition.start=noise, or data.vae=null."
    if aligns and config.eval.every and config.eval.features == "dinov2":
        yield "A run that trains against DINOv2 would be flattered by it. Set eval.features=resnet or inception."
    if aligns and (config.objective.build().differentiates_network or config.train.gradient_checkpointing):
        yield "Alignment reads an inner activation, which train.gradient_checkpointing and this objective hide."


def size_objections(condition: Condition, sides: Sequence[int]) -> Iterator[str]:
    if isinstance(condition, PictureCondition) and any(side % condition.factor for side in sides):
        yield f"The data is {sides[0]}x{sides[1]}, and condition.factor={condition.factor} must divide both sides."


def condition_objections(config: Config[Any, Any], labels: bool = False, hides_labels: bool = False) -> Iterator[str]:
    if forward := getattr(config.model.kind, "forward", None):
        found = inspect.getfullargspec(forward)
        passed = {
            "augment": config.data.augment == "edm",
            "label": labels,
            "condition": config.condition.name != "none",
        }
        for name in passed:
            if passed[name] and not found.varkw and name not in (*found.args, *found.kwonlyargs):
                yield f"With these settings the network is called with `{name}`. Add that argument to its forward."
    if config.sample.guidance and not (hides_labels or config.condition.build().dropout):
        yield "sample.guidance needs a condition that training sometimes hides. Set data.labels=true or condition=."
