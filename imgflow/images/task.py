"""Images, as the trainer sees them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.images.alignment import Aligned, Dinov2
from imgflow.images.conditions import Paired
from imgflow.images.data.audit import classes_of, description, summary
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.dataset import ImageSet, load_images
from imgflow.images.data.holdout import split_rows
from imgflow.images.data.partners import picture_partners, picture_values, require_same_aspects
from imgflow.images.data.settings import ImageData
from imgflow.images.feed import Arrays, Feed
from imgflow.images.latents import choose_vae, latents_of
from imgflow.images.metrics.features import DISTANCES, Extractor, extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.model import ImageModel
from imgflow.images.new_model import new_model
from imgflow.images.output import write_grid
from imgflow.images.settings import ImageEval
from imgflow.models.conditions import Condition, Values
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import seeded
from imgflow.training.task import Examples, Request, Scored, Selection

MAX_COPIED = 0.02
PREVIEWED = 16


def arrays_of(images: ImageSet, condition: Condition, classes: Sequence[str], **reading: Any) -> Arrays:
    """With what the condition needs, of which partners take `reading`. Labels are numbered as in `classes`."""
    numbers = [classes.index(name) if name in classes else -1 for name in images.audit.classes]
    arrays = Arrays(images.pixels, np.array([*numbers, -1])[images.labels])
    if isinstance(condition, Paired):
        given, partners = picture_partners(images, condition.source, **reading)
        require_same_aspects(images, given, partners.rows)
        content = fingerprint(given.digest(partners.rows))
        return replace(arrays, partners=partners, content=content, input={"levels": given.audit.levels})
    if isinstance(condition, Values):
        values = picture_values(images, condition.columns)
        return replace(arrays, values=values, content=fingerprint(values.tolist()))
    return arrays


class ImageTask:
    gaussian_noise = True

    def __init__(self, config: Config[ImageData, ImageEval], ranks: Ranks, origin: ImageModel | None = None) -> None:
        self.config, self.data, self.ranks = config, config.data, ranks
        vae = choose_vae(self.data, origin)
        self.images = images = load_images(self.data)
        self.classes = classes_of(images)
        self.rows = split_rows(images, config.eval.select)
        self.held_out, self.selection = len(self.rows.held_out), Selection(DISTANCES[config.eval.features])
        if self.rows.select:
            self.selection = Selection("kid", limits={"copied": MAX_COPIED})
        labels = self.classes and images.labels[: images.audit.train].tolist()
        self.real = Real(images, self.rows, self.data.augment)
        arrays = arrays_of(images, config.condition.build(), self.classes)
        others = filter(None, [self.rows.select and self.real.held_out_digest, arrays.content, vae and vae.content])
        self.fingerprint = fingerprint(images.audit.content, labels, *others)
        info, alignment = description(images), config.align.build()
        if vae:
            latents, info["vae"] = latents_of(images, vae, ranks, origin)
            arrays = replace(arrays, latents=latents)
        if isinstance(alignment, Dinov2):
            arrays = alignment.with_targets(arrays, images, ranks)
        self.model = new_model(ImageModel, config, info, arrays, self.rows, ranks.device, origin, vae)
        augmentation = Augmentation(self.data.augment, self.data.augment_probability)
        self.feed = Feed(self.model, arrays, self.rows, augmentation, self.data.label_dropout)
        if isinstance(alignment, Dinov2):
            self._align(alignment.weight)
        self._scorers: dict[int, Scorer] = {}

    def _align(self, weight: float) -> None:
        one = self.examples(Request(0, 1, slice(None), 0, seeded(0, "preview", device=self.ranks.device), False))
        condition, model = dict(one.condition), self.model
        channels = condition.pop("target").shape[1]
        model.denoiser = Aligned(
            model.denoiser, model.backbone, weight, lambda plain: plain.bind(condition)(one.noise, 1.0), channels
        )

    @property
    def summary(self) -> str:
        return "; ".join([summary(self.images, self.rows), *self.feed.notes])

    def examples(self, request: Request) -> Examples:
        return self.feed.examples(request)

    @cached_property
    def _extractor(self) -> Extractor:
        return extractor(self.config.eval.features, self.config.eval.weights, max(self.data.sides), self.ranks.device)

    def _scorer(self, n: int) -> Scorer:
        if n not in self._scorers:
            self._scorers[n] = Scorer(self._extractor, self.real, n, self.ranks)
        return self._scorers[n]

    def prepare_evaluation(self) -> None:
        self._scorer(self.config.eval.n)

    def score(self, model: ImageModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scored:
        measured = self._scorer(n).score_model(model, sampling, seed, self.feed)

        def preview(stem: Path) -> Path:
            measured.draw_nearest(stem.with_name(f"nearest-{stem.name}.png"))
            return write_grid(measured.shown, stem.with_suffix(".png"), measured.columns)

        return Scored(measured.scores, preview)

    def preview(self, model: ImageModel, sampling: Sampling, seed: int, n: int | None = None) -> Callable[[Path], Path]:
        samples = self.feed.some_samples(model, n or PREVIEWED, sampling, seed)
        return lambda stem: write_grid(samples, stem.with_suffix(".png"))
