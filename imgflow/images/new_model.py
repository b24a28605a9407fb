"""The model that a run starts with: its card, from the data and the condition, and any weights that it inherits."""

from dataclasses import asdict
from typing import Any, TypeVar

import torch

from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.images.codecs import codec_of
from imgflow.images.conditions import Colour, PictureCondition
from imgflow.images.data.audit import ImageInfo, InputInfo
from imgflow.images.data.dataset import subset
from imgflow.images.data.holdout import Rows
from imgflow.images.feed import Arrays, on_host
from imgflow.images.model import ImageModel
from imgflow.images.networks.vae import Vae
from imgflow.models.card import Card
from imgflow.models.codecs import Codec, Standardised
from imgflow.models.conditions import Condition

MEASURED_VALUES = 2**24  # of the data, whose distance from their inputs sets the noise
M = TypeVar("M", bound=ImageModel)


def new_model(
    kind: type[M],
    config: Config,
    info: ImageInfo,
    arrays: Arrays,
    rows: Rows,
    device: torch.device,
    origin: M | None,
    vae: Vae | None = None,
) -> M:
    condition, codec = config.condition.build(), codec_of(info)
    info["guidable"] |= bool(condition.dropout)
    if isinstance(condition, PictureCondition):
        info["input"] = _describe_input(condition, arrays, rows, codec)
    elif arrays.values is not None:
        info["input"] = {"standard": asdict(Standardised.of([arrays.values[rows.train]]))}
    if not origin:
        return kind(Card.of(config, info, None), device, vae=vae)
    is_same = _meaning(origin.condition, origin.card.data) == _meaning(condition, info)
    if is_same and origin.spread and not getattr(condition, "noise", None):
        info["input"]["noise"] = origin.spread
    model = kind(Card.of(config, info, origin.card), device, origin.denoiser.network, vae)
    changed = {"label": origin.classes != model.classes, "condition": not is_same}
    model.backbone.inherit(origin.denoiser.network, model.denoiser.network, [name for name in changed if changed[name]])
    return model


def _meaning(condition: Condition, info: ImageInfo) -> list[object]:
    """Weights that were learnt for one condition serve another of the same meaning."""
    traits = (getattr(condition, name, None) for name in ("size", "columns", "start"))
    return [type(condition).__name__, info.get("input", {}).get("channels"), *traits]


def _describe_input(condition: PictureCondition, arrays: Arrays, rows: Rows, codec: Codec) -> InputInfo:
    of_data = arrays.pixels.shape[3]
    channels = arrays.partners.pixels.shape[3] if arrays.partners else condition.channels(of_data)
    if isinstance(condition, Colour) and of_data != 3:
        raise UserError("condition=colour needs colour pictures, and these are grey.")
    info: Any = {"channels": channels, **arrays.input}
    if condition.start == "input":
        if channels != of_data and (channels != 1 or isinstance(codec, Standardised)):
            raise UserError(f"condition.start=input needs inputs of {of_data} channels, like the data, not {channels}.")
        info.pop("standard", None)  # the input is a point of the data's own space
        some = rows.train[subset(len(rows.train), max(16, MEASURED_VALUES // arrays.pixels[0].size))]
        x = codec.encode(on_host(arrays.pixels, some).movedim(3, 1))
        given = on_host(arrays.partners.pixels, arrays.partners.rows[some]) if arrays.partners else None
        observed = condition.observe(x, torch.rand) if given is None else codec.encode(given.movedim(3, 1))
        gap = (x - condition.value(observed)[:, :-1]).square().mean().sqrt().item()
        # What then flows has about the spread of a picture. Rounding makes every machine agree.
        info["noise"] = condition.noise or float(f"{max(2 * gap, 1e-3):.2g}")
    return InputInfo(**info)
