"""`imgflow eval` for images. A function's keyword arguments are the command's keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.images.conditions import Paired, PictureCondition
from imgflow.images.data.audit import named_data, reference_images
from imgflow.images.data.dataset import ImageSet, load_images, native_sides
from imgflow.images.data.holdout import all_rows, split_rows
from imgflow.images.data.partners import picture_partners
from imgflow.images.data.settings import Crop, PictureReading
from imgflow.images.feed import Feed
from imgflow.images.metrics.features import extractor, stored_batches
from imgflow.images.metrics.fidelity import FIDELITY, fidelity, likelihood
from imgflow.images.metrics.reference import Statistics, holds_statistics, save_statistics
from imgflow.images.metrics.scoring import NEEDS_FEATURES, Measured, Metric, Real, Scorer
from imgflow.images.model import ImageModel
from imgflow.images.settings import Features
from imgflow.images.task import arrays_of
from imgflow.models.conditions import Condition
from imgflow.runtime.cache import evict
from imgflow.runtime.console import say
from imgflow.training.spec import Context, ModelContext, Seed, Writes
from imgflow.training.task import Scores


@dataclass(frozen=True)
class Scoring(PictureReading):
    n: Annotated[int | None, Help("", least=2)] = None
    features: Features | None = None
    metrics: tuple[Metric, ...] = ()
    weights: str | None = None
    crop: Crop | None = None
    nearest: Annotated[Path | None, Writes((".png",))] = None
    save_reference: Annotated[Path | None, Writes((".npz",))] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (stats := self.save_reference) and stats.exists() and not holds_statistics(str(stats)):
            raise UserError(f"{stats} holds other things than statistics, and imgflow won't write over it.")
        if self.nearest and "copied" not in self.metrics:
            raise UserError("nearest= draws what the check for copies found. Add metrics=copied.")

    def features_or(self, default: str) -> str:
        needs_none = set(self.metrics) <= {"copied", "nll", *FIDELITY}
        implied = (NEEDS_FEATURES[metric] for metric in self.metrics if metric in NEEDS_FEATURES)
        return self.features or next(implied, "pixels" if self.metrics and needs_none else default)

    def write_files(self, scorer: Scorer, measured: Measured) -> None:
        if self.nearest:
            measured.draw_nearest(self.nearest)
        if self.save_reference:
            save_statistics(scorer.reference, scorer.extractor, self.save_reference)


def evaluate(
    context: ModelContext[ImageModel], how: Scoring, reference: str | None = None, input: str = "", seed: Seed = 0
) -> Scores:
    model, run, ranks = context.model, context.run, context.ranks
    trained, condition = model.card.training, condition_of(context, reference, input, how.metrics)
    features = how.features_or(trained.get("eval.features", "inception"))
    weights = how.weights or (run.get("eval.weights") if run.get("eval.features") == features else None)
    if features == "dinov2" and trained.get("align.name") == "dinov2":
        say("This model trained against DINOv2, which therefore flatters it. Judge it with features=resnet.")
    network = extractor(features, weights, max(model.shape[1:]), ranks.device)
    real: Real | Statistics
    n, feed = how.n or trained.get("eval.n", 10_000) * max(1, trained.get("eval.final_multiple", 5)), None
    if reference and holds_statistics(reference):
        if model.needs_input or "nll" in how.metrics:
            raise UserError("This score needs the real pictures as reference=, and not only their mu and sigma.")
        real = Statistics(Path(reference).expanduser(), network, model.shape)
    else:
        images = reference_images(reference, how, how.crop, model.card, run)
        rows = all_rows(images) if reference else split_rows(images, trained.get("eval.select", "distance"))
        real, given = Real(images, rows, trained.get("data.augment", "none")), model.card.data.get("input", {})
        arrays = arrays_of(images, condition, model.classes, channels=given.get("channels"), range=given.get("levels"))
        feed = Feed(model, arrays, rows)
        n = how.n or len(feed.unseen) if how.metrics and set(how.metrics) <= {"nll", *FIDELITY} else n
    found = likelihood(feed, how.n, seed, ranks) if feed and "nll" in how.metrics else {}
    if set(how.metrics) == {"nll"}:
        return ranks.on_main(lambda: found)
    scorer = Scorer(network, real, n, ranks, how.metrics)
    measured = scorer.score_model(model, context.sampling, seed, feed)
    ranks.on_main(lambda: how.write_files(scorer, measured))
    return ranks.on_main(lambda: found | measured.scores())


def condition_of(context: ModelContext[Any], reference: str | None, input: str, metrics: Sequence[str]) -> Condition:
    """The model's, with the inputs that go with the reference."""
    condition: Condition = context.model.condition
    if set(metrics) & set(FIDELITY) and not isinstance(condition, PictureCondition):
        raise UserError("psnr and ssim need a right answer, which only a model with a picture as its condition has.")
    if not isinstance(condition, Paired):
        if input:
            raise UserError("input= names the partners of the reference, and only condition=paired has those.")
        return condition
    if not (source := input or (None if reference else context.run.get("condition.source"))):
        raise UserError("Name the inputs that go with the reference, with input=.")
    return replace(condition, source=source)


def evaluate_samples(
    context: Context,
    samples: str,
    how: Scoring,
    reference: Annotated[str, Help("Name the real pictures to compare with.")],
    size: Annotated[int | tuple[int, ...] | None, Help("", least=1)] = None,
) -> Scores:
    if "nll" in how.metrics:
        raise UserError("nll is a score of a model, and not of its samples.")
    ranks, size = context.ranks, size or native_sides(named_data(samples, how, subset=None))
    made_as = named_data(samples, how, size=size, limit=how.n, subset=None)
    network = extractor(how.features_or("inception"), how.weights, max(made_as.sides), ranks.device)
    real_as = named_data(reference, how, size=size, crop=how.crop or "center")
    made = load_images(made_as)
    if how.n and how.n > len(made.train):
        raise UserError(f"n={how.n}, but {samples} holds only {len(made.train):,} pictures.")
    real: Real | Statistics
    if holds_statistics(reference):
        real = Statistics(Path(reference).expanduser(), network, made.shape)
    else:
        images = load_images(real_as)
        if made.audit.channels != images.audit.channels:
            made, images = (load_images(replace(data, channels=3)) for data in (made_as, real_as))
        real = Real(images, all_rows(images))
    scorer = Scorer(network, real, len(made.train), ranks, how.metrics)
    measured = scorer.score(stored_batches(made.train, np.array(ranks.share(scorer.n))))
    ranks.on_main(lambda: how.write_files(scorer, measured))
    found = ranks.on_main(lambda: _against_partners(made, real, how))
    ranks.on_main(lambda: evict("images", made.key))  # samples are scored once, and would fill the cache
    return found | ranks.on_main(measured.scores) | {"nfe": None}


def _against_partners(made: ImageSet, real: Real | Statistics, how: Scoring) -> Scores:
    """Each sample against the real picture of its name, or of its row."""
    if not (wanted := [name for name in FIDELITY if name in how.metrics]):
        return {}
    if isinstance(real, Statistics):
        raise UserError("psnr and ssim need the real pictures as reference=, and not only their mu and sigma.")
    data = real.images.data
    _, partners = picture_partners(made, data.source, channels=made.audit.channels, crop=data.crop, range=data.range)
    pairs = zip(made.train, (partners.pixels[row] for row in partners.rows), strict=False)
    found = [fidelity(answer.transpose(2, 0, 1), truth.transpose(2, 0, 1), 255) for answer, truth in pairs]
    return {name: fmean(scores[name] for scores in found) for name in wanted}
