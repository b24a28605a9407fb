"""The density of pictures and fields, in their own units."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from imgflow.errors import UserError
from imgflow.images.conditions import PictureCondition
from imgflow.images.planning import count_of
from imgflow.models.conditions import Values
from imgflow.models.given import read_given
from imgflow.runtime.seeds import derive, sample_noise

if TYPE_CHECKING:
    from imgflow.images.model import ImageModel


def log_prob(model: "ImageModel", images: Any, label: Any, input: Any, steps: int | None, seed: int) -> Tensor:
    images, job, given, found = torch.as_tensor(images), model.for_likelihood(), None, []
    if not model.codec.takes(images) or model.needs_input != (input is not None):
        raise UserError("log_prob takes images of the data's type, and input= if the model has a condition.")
    if input is not None:
        is_table = isinstance(model.condition, Values)
        given = read_given("input", input, model.card.condition["columns"]) if is_table else torch.as_tensor(input)
        if len(given) != len(images):
            raise UserError(f"input= has {len(given)} rows. Give one for each of the {len(images)} images.")
    for rows in model.batches(range(count_of(images, model.shape))):
        values, part = model.labels_of(rows, label, take_turns=False), slice(rows.start, rows.stop)
        condition = model.conditions.get("condition")
        if isinstance(condition, PictureCondition) and given is not None:
            values["condition"] = condition.value(model.input_codec.encode(given[part].to(model.device)))
        elif condition:
            values["condition"] = condition.for_sampling(rows, given).to(model.device)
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
