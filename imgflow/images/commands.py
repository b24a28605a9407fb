"""`imgflow sample`, `eval` and `prepare` for images. A function's keyword arguments are its command's keys."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.images.data.audit import findings, named_data, reference_images
from imgflow.images.data.dataset import load_images, native_size
from imgflow.images.data.holdout import all_rows, split_rows
from imgflow.images.data.settings import Crop, PictureReading
from imgflow.images.metrics.features import DISTANCES, extractor, stored_batches
from imgflow.images.metrics.reference import Statistics, holds_statistics, save_statistics
from imgflow.images.metrics.scoring import NEEDS_FEATURES, SHOWN, Measured, Metric, Real, Scorer
from imgflow.images.model import ImageModel
from imgflow.images.networks.pretrained import open_ddpm
from imgflow.images.output import write_array, write_grid, write_numbered
from imgflow.images.settings import Features
from imgflow.images.task import ImageTask
from imgflow.runtime.cache import evict
from imgflow.runtime.console import Progress
from imgflow.runtime.seeds import seeded
from imgflow.training.spec import Context, Count, ModelContext, Seed, TaskSpec, Word, Writes
from imgflow.training.task import Request, Scores

WRITERS = {".png": write_grid, ".npz": write_array}


def sample(
    context: ModelContext[ImageModel],
    out: Annotated[Path, Writes(tuple(WRITERS), folder=True)],
    n: Count = 64,
    seed: Seed = 0,
    label: Word = "",
    input: str = "",
) -> None:
    model, ranks, suffix = context.model, context.ranks, out.suffix.lower()
    to_folder = suffix not in WRITERS
    rows, kept = ranks.share(n), []
    model = model.for_job(context.sampling, len(rows))
    with Progress("sampling", len(rows), "picture") as progress:
        for x in model.generate(rows, context.sampling, seed, None, label or None, input or None):
            if to_folder:
                out.mkdir(parents=True, exist_ok=True)
                write_numbered(model.pictures(x), rows.start + progress.done, out)
            else:
                kept.append(model.pictures(x))
            progress.advance(len(x))
    shares = ranks.gather(kept)
    if not to_folder:
        ranks.on_main(lambda: WRITERS[suffix](torch.cat([part for share in shares for part in share]), out))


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
        implied = (NEEDS_FEATURES[metric] for metric in self.metrics if metric in NEEDS_FEATURES)
        return self.features or next(implied, "pixels" if self.metrics == ("copied",) else default)

    def write_files(self, scorer: Scorer, measured: Measured) -> None:
        if self.nearest:
            measured.draw_nearest(self.nearest)
        if self.save_reference:
            save_statistics(scorer.reference, scorer.extractor, self.save_reference)


def evaluate(context: ModelContext[ImageModel], how: Scoring, reference: str | None = None, seed: Seed = 0) -> Scores:
    model, run, ranks = context.model, context.run, context.ranks
    trained, shape = model.card.training, tuple(model.card.data["shape"])
    features = how.features_or(trained.get("eval.features", "inception"))
    weights = how.weights or (run.get("eval.weights") if run.get("eval.features") == features else None)
    network = extractor(features, weights, shape[1], ranks.device)
    real: Real | Statistics
    if reference and holds_statistics(reference):
        real = Statistics(Path(reference).expanduser(), network, shape)
    else:
        images = reference_images(reference, how, how.crop, model.card, run)
        rows = all_rows(images) if reference else split_rows(images, trained.get("eval.select", "distance"))
        real = Real(images, rows, trained.get("data.augment", "none"))
    n = how.n or trained.get("eval.n", 10_000) * max(1, trained.get("eval.final_multiple", 5))
    scorer = Scorer(network, real, n, ranks, how.metrics)
    measured = scorer.score_model(model, context.sampling, seed)
    ranks.on_main(lambda: how.write_files(scorer, measured))
    return ranks.on_main(measured.scores)


def evaluate_samples(
    context: Context,
    samples: str,
    how: Scoring,
    reference: Annotated[str, Help("Name the real pictures to compare with.")],
    size: Annotated[int | None, Help("", least=1)] = None,
) -> Scores:
    ranks, size = context.ranks, size or native_size(named_data(samples, how, subset=None))
    network = extractor(how.features_or("inception"), how.weights, size, ranks.device)
    made_as = named_data(samples, how, size=size, limit=how.n, subset=None)
    real_as = named_data(reference, how, size=size, crop=how.crop or "center")
    made = load_images(made_as)
    if how.n and how.n > len(made.train):
        raise UserError(f"n={how.n}, but {samples} holds only {len(made.train):,} pictures.")
    real: Real | Statistics
    if holds_statistics(reference):
        real = Statistics(Path(reference).expanduser(), network, (made.audit.channels, size, size))
    else:
        images = load_images(real_as)
        if made.audit.channels != images.audit.channels:
            made, images = (load_images(replace(data, channels=3)) for data in (made_as, real_as))
        real = Real(images, all_rows(images))
    scorer = Scorer(network, real, len(made.train), ranks, how.metrics)
    measured = scorer.score(stored_batches(made.train, np.array(ranks.share(scorer.n))))
    ranks.on_main(lambda: how.write_files(scorer, measured))
    ranks.on_main(lambda: evict("images", made.key))  # samples are scored once, and would fill the cache
    return ranks.on_main(measured.scores) | {"nfe": None}


def audit(task: ImageTask, out: Path) -> list[str]:
    """What was found, in lines. Writes a grid of what the model will see."""
    count = min(SHOWN, len(task.rows.train))
    request = Request(0, count, slice(None), 0, seeded(0, "preview", device=task.ranks.device), held_out=False)
    grid = write_grid(task.model.codec.decode(task.examples(request).data).cpu(), out)
    return [*findings(task.images), f"preview     {grid}"]


SPEC = TaskSpec(
    ImageModel,
    ImageTask,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples=lambda samples, reference: True,
    audit=audit,
    curves=(*DISTANCES.values(), "kid", "copied"),
    open_pipeline=open_ddpm,
)
