"""The density of pictures and fields, in their own units."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from imgflow.errors import UserError
from imgflow.images.conditions import PictureCondition
from imgflow.images.planning import count_of
from imgflow.runtime.seeds import derive, sample_noise

if TYPE_CHECKING:
    from imgflow.images.model import ImageModel


def log_prob(model: "ImageModel", images: Any, label: Any, input: Any, steps: int | None, seed: int) -> Tensor:
    images, job, found = torch.as_tensor(images), model.for_likelihood(), []
    if not model.codec.takes(images) or model.needs_input != (input is not None):
        raise UserError("log_prob takes images of the data's type, and input= if the model has a condition.")
    for rows in model.batches(range(count_of(images, model.shape))):
        values, part = model.labels_of(rows, label, take_turns=False), slice(rows.start, rows.stop)
        if condition := model.conditions.get("condition"):
            given = torch.as_tensor(input).to(model.device) if model.needs_input else None
            values["condition"] = (
                condition.value(model.input_codec.encode(given[part]))
                if given is not None and isinstance(condition, PictureCondition)
                else condition.for_sampling(rows, given).to(model.device)
            )
        found.append(log_prob_given(job, images[part].to(model.device), values, rows, seed, steps))
    return torch.cat(found)


def log_prob_given(
    model: "ImageModel", data: Tensor, values: Mapping[str, Tensor], rows: range, seed: int, steps: int | None
) -> Tensor:
    """Whole numbers are spread evenly over their unit, which makes it a lower bound of their log probability."""
    if model.vae:
        raise UserError("An autoencoder loses information, so a model of its latents gives pictures no density.")
    if isinstance(model.condition, PictureCondition) and model.condition.derived:
        raise UserError("This model's input is a function of its output, so the output has no density.")
    if model.codec.whole_numbers:
        blur = torch.special.ndtr(sample_noise(derive(seed, "dequantise"), rows, data.shape[1:])) - 0.5
        data = data.double() + blur.to(model.device)
    x = model.to_flow(model.codec.encode(data), values)
    log_scale = model.codec.log_scale + math.log(model.spread or 1.0)
    return model.log_density(model.velocity_given(values), x, rows, seed, steps) - x[0].numel() * log_scale
