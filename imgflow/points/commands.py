"""`imgflow sample`, `eval` and `prepare` for points. A function's keyword arguments are its command's keys."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.models.trained import finite
from imgflow.points.distances import METRICS, score_points
from imgflow.points.model import PointModel
from imgflow.points.plots import plot
from imgflow.points.settings import SHAPES, Origin, PointData, Shape
from imgflow.points.task import PointTask, score_model
from imgflow.runtime.files import new_file
from imgflow.training.spec import Context, Count, ModelContext, Seed, TaskSpec, Writes
from imgflow.training.task import Scores

MAX_SCORED = 20_000  # the exact distances need memory that grows with the square
Metrics = tuple[Literal["w1", "w2", "w3", "chamfer"], ...]


def sample(
    context: ModelContext[PointModel], out: Annotated[Path, Writes((".npy", ".png"))], n: Count = 2048, seed: Seed = 0
) -> None:
    def write() -> None:
        how = context.sampling
        points = finite(context.model.for_job(how, n).generate(range(n), how, seed))
        if out.suffix.lower() == ".png":
            plot(context.model, points, how, seed, out)
            return
        with new_file(out) as partial, partial.open("wb") as file:
            np.save(file, points.numpy())

    context.ranks.on_main(write)


def evaluate(
    context: ModelContext[PointModel],
    reference: Shape | None = None,
    n: Annotated[int, Help("", least=2, most=MAX_SCORED)] = 2048,
    seed: Seed = 0,
    metrics: Metrics = (),
) -> Scores:
    data = replace(context.model.data, source=reference) if reference else context.model.data
    scores = score_model(context.model, data, context.sampling, n, seed, context.ranks)
    return _only(metrics, context.ranks.on_main(scores))


def evaluate_samples(
    context: Context, samples: str, reference: Shape, noise: Origin = "auto", seed: Seed = 0, metrics: Metrics = ()
) -> Scores:
    try:
        points = np.asarray(np.load(samples), np.float32)
    except (ValueError, TypeError, EOFError):
        points = np.empty(0, np.float32)
    if points.shape[1:] != (2,) or not 2 <= len(points) <= MAX_SCORED:
        raise UserError(f"{samples} must be an .npy file of N x 2 numbers, with N from 2 to {MAX_SCORED:,}.")
    return _only(metrics, score_points(torch.from_numpy(points), PointData(reference, noise), seed)) | {"nfe": None}


def audit(task: PointTask, out: Path) -> list[str]:
    return ["Points are drawn as they are needed: there is nothing to prepare."]


def _only(metrics: Metrics, scores: Scores) -> Scores:
    dropped = set(METRICS) - set(metrics or METRICS)
    return {name: value for name, value in scores.items() if name.removesuffix("_floor") not in dropped}


SPEC = TaskSpec(
    PointModel,
    PointTask,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples=lambda samples, reference: reference in SHAPES,
    audit=audit,
    curves=("w1",),
    shares_pairings=True,
)
