"""`imgflow sample`, `eval` and `prepare` for images. A function's keyword arguments are its command's keys."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch

from imgflow.config.tasks import Crop, Features, ImageData
from imgflow.config.values import Help
from imgflow.console import Progress
from imgflow.errors import UserError
from imgflow.files import require_vacant
from imgflow.images.dataset import ImageSet, load_images, native_size
from imgflow.images.features import DISTANCES, extractor
from imgflow.images.model import finite_pixels, to_uint8
from imgflow.images.output import write_array, write_grid, write_numbered
from imgflow.images.scoring import Metric, Scorer, stored_batches
from imgflow.images.task import SHOWN, ImageTask, score_model
from imgflow.training.commands import Context, Count, Seed
from imgflow.training.seeds import seeded
from imgflow.training.task import Request, Scores

WRITERS = {".png": write_grid, ".npz": write_array}
Samples = Annotated[int | None, Help("", least=2)]


def sample(context: Context, out: Path, n: Count = 64, seed: Seed = 0, label: str | None = None) -> None:
    model, ranks, suffix = context.model, context.ranks, out.suffix.lower()
    to_folder = suffix not in WRITERS
    if to_folder:
        if suffix[1:].isalpha() and not out.is_dir():
            raise UserError(f"out={out} must be a folder, a .png for a grid, or an .npz for an array.")
        ranks.on_main(lambda: require_vacant(out))
    rows, kept = ranks.share(n), []
    with Progress("sampling", len(rows), "picture") as progress:
        for x in model.generate(rows, context.sampling, seed, label):
            if to_folder:
                out.mkdir(parents=True, exist_ok=True)
                write_numbered(finite_pixels(x), rows.start + progress.done, out)
            else:
                kept.append(finite_pixels(x))
            progress.advance(len(x))
    shares = ranks.gather(kept)
    if not to_folder:
        ranks.on_main(lambda: WRITERS[suffix](torch.cat([part for share in shares for part in share]), out))


def evaluate(
    context: Context,
    reference: str | None = None,
    n: Samples = None,
    seed: Seed = 0,
    features: Features | None = None,
    metrics: tuple[Metric, ...] = (),
    weights: str | None = None,
    crop: Crop | None = None,
) -> Scores:
    model, run, ranks = context.model, context.run, context.ranks
    features = features or _implied(metrics) or model.card.training.get("eval.features", "inception")
    weights = weights or (run.get("eval.weights") if run.get("eval.features") == features else None)
    network = extractor(features, weights, model.card.data["shape"][1], ranks.device)
    images = _reference(context, reference, crop)
    n = n or model.card.training.get("eval.n", 10_000) * max(1, model.card.training.get("eval.final_multiple", 5))
    return score_model(model, Scorer(network, images, n, ranks, metrics), context.sampling, seed, [])


def evaluate_samples(
    context: Context,
    samples: str,
    reference: Annotated[str, Help("Name the real pictures to compare with.")],
    n: Samples = None,
    features: Features | None = None,
    metrics: tuple[Metric, ...] = (),
    weights: str | None = None,
    crop: Crop = "center",
    size: Annotated[int | None, Help("", least=1)] = None,
) -> Scores:
    ranks, size = context.ranks, size or native_size(samples)
    network = extractor(features or _implied(metrics) or "inception", weights, size, ranks.device)
    real = load_images(ImageData(reference, size, crop=crop))
    made = load_images(ImageData(samples, size, limit=n))
    if made.audit.channels != real.audit.channels:
        real = load_images(ImageData(reference, size, 3, crop))
        made = load_images(ImageData(samples, size, 3, limit=n))
    if n and n > len(made.train):
        raise UserError(f"n={n}, but {samples} holds only {len(made.train):,} pictures.")
    scorer = Scorer(network, real, len(made.train), ranks, metrics)
    return scorer.score(stored_batches(made.train, np.array(ranks.share(scorer.n)))) | {"nfe": None}


def audit(task: ImageTask, out: Path) -> list[str]:
    """What was found, in lines. Writes a grid of what the model will see."""
    found, labels = task.images.audit, task.images.labels[: task.images.audit.train]
    count = min(SHOWN, len(task.train_rows))
    request = Request(0, count, slice(None), 0, seeded(0, "preview", device=task.ranks.device), held_out=False)
    grid = write_grid(to_uint8(task.examples(request).data).cpu(), out.with_suffix(".png"))
    classes = dict(zip(found.classes, np.bincount(labels[labels >= 0], minlength=len(found.classes)), strict=True))
    return [
        f"sizes       {_some([f'{size} ({count:,})' for size, count in found.sizes.items()])}",
        f"classes     {_some([f'{name} ({count:,})' for name, count in classes.items()])}",
        f"duplicates  {found.duplicates:,}",
        f"bad files   {_some(found.bad)}",
        f"ignored     {_some(found.ignored)}",
        *([f"levels      black is {found.levels[0]:g}, white is {found.levels[1]:g}"] if found.levels else []),
        f"preview     {grid}",
    ]


def _some(items: list[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most) or "none"


def _implied(metrics: tuple[str, ...]) -> Any:
    named = {distance: name for name, distance in DISTANCES.items()} | {"inception_score": "inception"}
    return next((named[metric] for metric in metrics if metric in named), None)


def _reference(context: Context, named: str | None, crop: Crop | None) -> ImageSet:
    """The named pictures, or else those that the model trained on, preprocessed as for training."""
    card = context.model.card
    data, (channels, size, _) = card.data, card.data["shape"]
    if named:
        levels = tuple(data["levels"]) if data.get("levels") else None
        return load_images(ImageData(named, size, channels, crop or data.get("crop", "center")), levels)
    if not (source := context.run.get("data.source") or data.get("source")):
        raise UserError("This model does not say where its data is. Name the real pictures with reference=.")
    as_trained = ImageData(source, size, card.training["data.channels"], data["crop"], data["limit"], skip_bad=True)
    images = load_images(replace(as_trained, crop=crop or as_trained.crop))
    if images.audit.content != data["content"] and not crop:
        raise UserError(f"{source} has changed since the model was trained. To use it, name it with reference=.")
    return images
