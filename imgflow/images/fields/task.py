"""Fields, as the trainer sees them."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.data.audit import ImageInfo
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.dataset import subset
from imgflow.images.data.holdout import Rows, hold_out_rows
from imgflow.images.data.partners import Partners, match_names, match_rows
from imgflow.images.feed import Arrays, Feed
from imgflow.images.fields.dataset import FieldSet, load_fields
from imgflow.images.fields.model import FieldEval, FieldModel, PairedFields
from imgflow.images.fields.plots import draw_fields
from imgflow.images.fields.scoring import SHOWN, FieldScorer
from imgflow.images.fields.settings import FieldData
from imgflow.images.fields.values import using, values_of
from imgflow.images.new_model import new_model
from imgflow.images.settings import size_objections
from imgflow.models.conditions import Condition, Values
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import is_hub_id
from imgflow.runtime.ranks import Ranks
from imgflow.training.task import Examples, Request, Scored, Selection

HELD_OUT = 0.1, 512  # the share, and the most
PROBED_FIELDS, PROBED_VALUES, WRAP_TOLERANCE = 16, 2**22, 1.25


def rows_of(fields: FieldSet) -> Rows:
    return Rows(*hold_out_rows(fields.count, len(fields.pixels), lambda: fields.groups, *HELD_OUT, 1), select=False)


def periodic_sides(fields: FieldSet) -> list[bool]:
    """A side wraps around if its two ends are as alike as neighbours are, in data whose neighbours are alike."""
    if fields.data.periodic != "auto":
        return [side in fields.data.periodic for side in "hw"]
    rows = subset(fields.count, max(PROBED_FIELDS, PROBED_VALUES // fields.pixels[0].size))

    def wraps(axis: int) -> bool:
        ends = np.stack([fields.pixels[row].take([-2, -1, 0, 1], axis, mode="wrap") for row in rows])
        steps = fields.codec.encode(torch.from_numpy(ends).movedim(3, 1)).diff(dim=2 + axis)
        before, across, after = (step.square().mean().item() for step in steps.unbind(2 + axis))
        return 0 < across < min(1.0, WRAP_TOLERANCE * (before + after) / 2)

    return [wraps(0), wraps(1)]


def arrays_of(fields: FieldSet, condition: Condition) -> Arrays:
    """With what the condition needs."""
    if isinstance(condition, Values):
        values = values_of(fields, condition.columns)
        return Arrays(fields.pixels, values=values, content=fingerprint(values.tolist()))
    if not isinstance(condition, PairedFields):
        return Arrays(fields.pixels)
    data = replace(fields.data, source=condition.source, subset=None, format=None, arrays=condition.arrays)
    data = replace(data, axes=condition.axes or data.axes)
    inputs = load_fields(replace(data, splits="none", limit=None) if fields.names else data)
    if fields.names and inputs.names:
        rows, spare = match_names(fields.names, inputs.names, condition.source)
        partners = Partners(inputs.pixels, rows, () if data.limit else spare)
    else:
        inputs = load_fields(data)
        wanted, offered = ((part.count, len(part.pixels) - part.count) for part in (fields, inputs))
        partners = Partners(inputs.pixels, match_rows(wanted, offered, fields.data.source, condition.source))
    if inputs.pixels.shape[1:3] != fields.pixels.shape[1:3]:
        sizes = ["{}x{}".format(*part.pixels.shape[1:3]) for part in (inputs, fields)]
        raise UserError(
            f"The inputs are {sizes[0]}, and the data {sizes[1]}. Interpolate the inputs to the data's grid."
        )
    content = fingerprint(inputs.content, hashlib.sha256(partners.rows.tobytes()).hexdigest())
    return Arrays(fields.pixels, partners=partners, content=content, input={"standard": asdict(inputs.codec)})


class FieldTask:
    gaussian_noise, selection = True, Selection("field_error")

    def __init__(self, config: Config[FieldData, FieldEval], ranks: Ranks, origin: FieldModel | None = None) -> None:
        data, condition = config.data, config.condition.build()
        fields = load_fields(data)
        is_same_file = isinstance(condition, PairedFields) and condition.source == data.source
        self.fields = using(fields, getattr(condition, "arrays" if is_same_file else "columns", ()))
        _, height, width, channels = fields.pixels.shape
        for objection in size_objections(condition, (height, width)):
            raise UserError(objection)
        if data.augment == "dihedral" and height != width:
            raise UserError(f"data.augment=dihedral is for squares, and these fields are {height}x{width}.")
        if origin and origin.shape[0] != channels:
            raise UserError(f"init_from is a model of {origin.shape[0]} channels, and these fields have {channels}.")
        self.rows, arrays = rows_of(fields), arrays_of(fields, condition)
        self.held_out, self.fingerprint = len(self.rows.held_out), fingerprint(fields.content, arrays.content)
        info: ImageInfo = {
            "shape": [channels, height, width],
            "classes": [],
            "guidable": False,
            "source": data.source if is_hub_id(data.source) else None,
            "content": fields.content,
            "standard": asdict(fields.codec),
            "channels": fields.channels,
            "periodic": periodic_sides(fields),
        }
        self.model = new_model(FieldModel, config, info, arrays, self.rows, ranks.device, origin)
        self.feed = Feed(self.model, arrays, self.rows, Augmentation(data.augment, 0.0))
        self.scorer = FieldScorer(self.feed, fields.content, ranks)

    @property
    def summary(self) -> str:
        line = f"{len(self.rows.train):,} {self.fields.summary}; {self.held_out:,} more for validation"
        sides = "".join(compress("hw", self.model.card.data["periodic"]))
        return "; ".join([line, *([f"they wrap around, as data.periodic={sides}"] if sides else []), *self.feed.notes])

    def examples(self, request: Request) -> Examples:
        return self.feed.examples(request)

    def prepare_evaluation(self) -> None:
        """Fields need nothing fetched."""

    def score(self, model: FieldModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scored:
        measured = self.scorer(model, sampling, n, seed)
        return Scored(lambda: measured.scores, measured.draw) if measured else Scored(dict, Path)

    def preview(self, model: FieldModel, sampling: Sampling, seed: int, n: int | None = None) -> Callable[[Path], Path]:
        samples = self.feed.some_samples(model, n or SHOWN, sampling, seed)
        return lambda stem: draw_fields(samples, model.channels, stem.with_suffix(".png"))
