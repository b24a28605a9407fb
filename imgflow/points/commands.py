"""`imgflow sample`, `eval` and `prepare` for points. A function's keyword arguments are its command's keys."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch

from imgflow.config.recipes import Settings
from imgflow.config.resolve import Config
from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.points.distances import METRICS, real_points, score_points
from imgflow.points.model import DEFAULT_COUNT, PointModel
from imgflow.points.output import SUFFIXES, write_table
from imgflow.points.plots import pair_plot, plot
from imgflow.points.rows import Rows, load_rows, read_splits, shuffled
from imgflow.points.scores import Reference, score_likelihood, score_rows, score_table
from imgflow.points.settings import Origin, PointData, PointEval
from imgflow.points.shapes import shape_named
from imgflow.points.table_task import TableTask
from imgflow.points.task import ShapeTask, score_model
from imgflow.runtime.ranks import Ranks
from imgflow.sources.numbers import may_hold_numbers, read_numbers
from imgflow.sources.settings import Reading
from imgflow.training.spec import Context, ModelContext, Seed, TaskSpec, Writes
from imgflow.training.task import Scores

MAX_SCORED = 20_000  # the exact distances need memory that grows with the square
LIKELIHOOD_ROWS = 10_000
Metrics = tuple[Literal["energy", "w1", "w2", "w3", "chamfer", "nll"], ...]
SampleMetrics = tuple[Literal["energy", "w1", "w2", "w3", "chamfer"], ...]


def new_task(config: Config[PointData, PointEval], ranks: Ranks, origin: PointModel | None) -> ShapeTask | TableTask:
    return (ShapeTask if config.data.is_shape else TableTask)(config, ranks, origin)


def sample(
    context: ModelContext[PointModel],
    out: Annotated[Path, Writes((*SUFFIXES, ".png"))],
    n: Annotated[int | None, Help("", least=1)] = None,
    seed: Seed = 0,
    input: str | None = None,
) -> None:
    def write() -> None:
        model, inputs = context.model, context.model.read_input(input)
        points = model.draw(n, context.sampling, seed, inputs)
        if out.suffix.lower() != ".png":
            write_table(out, model.codec, points.numpy())
        elif model.is_table:
            if inputs is not None:
                points = torch.cat([points, inputs.repeat_interleave(len(points) // len(inputs), 0)], 1)
            rows = None
            with suppress(UserError):
                rows = _own_rows(model, context.run) if context.run else None
            names = [*model.columns, *model.condition_columns]
            pair_plot(names, out, data=rows.train if rows else None, samples=points.numpy())
        else:
            plot(model, points, context.sampling, seed, out)

    context.ranks.on_main(write)


def evaluate(
    context: ModelContext[PointModel],
    how: Reading,
    reference: str | None = None,
    n: Annotated[int | None, Help("", least=2, most=MAX_SCORED)] = None,
    seed: Seed = 0,
    metrics: Metrics = (),
) -> Scores:
    model, ranks, count = context.model, context.ranks, n or DEFAULT_COUNT
    if model.condition and (unfit := [name for name in metrics if name in METRICS]):
        raise UserError(f"{unfit[0]} would ignore the condition. Score this model with metrics=energy,nll.")
    shape = shape_named(reference) if reference else None if model.is_table else model.data.source
    if shape and model.is_table:
        raise UserError(f"This model is of a table, so its reference= must be one, and not the shape {shape}.")
    if shape:
        _refuse_energy(metrics)
        data = replace(model.data, source=shape)
        real = Reference(real_points(data, n or LIKELIHOOD_ROWS, seed).double().numpy(), 2)
    elif reference:
        names = [*model.columns, *model.condition_columns]
        real = Reference(_read_reference(reference, how, names, not model.condition), len(model.columns))
    else:
        rows = _own_rows(model, context.run or model.card.training)
        real = Reference(rows.held_out, len(rows.names), rows.train)
    found: Scores = {}
    if "nll" in metrics:
        found = ranks.on_main(lambda: score_likelihood(model, real, n or LIKELIHOOD_ROWS, seed))
    if set(metrics) == {"nll"}:
        return found
    if shape:
        return found | _only(metrics, ranks.on_main(score_model(model, data, context.sampling, count, seed, ranks)))
    scores = score_table(model, real, context.sampling, count, seed, ranks, metrics or ("energy", *METRICS))[1]
    return found | ranks.on_main(scores)


def evaluate_samples(
    context: Context,
    samples: str,
    reference: str,
    how: Reading,
    columns: tuple[str, ...] = (),
    noise: Origin = "auto",
    n: Annotated[int | None, Help("", least=2, most=MAX_SCORED)] = None,
    seed: Seed = 0,
    metrics: SampleMetrics = (),
) -> Scores:
    table = read_numbers(Path(samples).expanduser(), columns, how.quoted, by_position=True)
    shape, points = shape_named(reference), table.values
    if len(points) < 2 or (shape and points.shape[1] != 2):
        raise UserError(f"{samples} must hold N x {2 if shape else 'k'} numbers, with N at least 2.")
    if len(points) > (most := n or (MAX_SCORED if shape else DEFAULT_COUNT)):
        points = shuffled(points)[:most]
    if shape:
        _refuse_energy(metrics)
        found = _only(metrics, score_points(torch.from_numpy(points).float(), PointData(shape, noise), seed))
    else:
        real = _read_reference(reference, how, table.names if table.named or columns else None, True)
        if real.shape[1] != points.shape[1]:
            raise UserError(
                f"{samples} has {points.shape[1]} columns and no header, and {reference} has {real.shape[1]}. "
                "Name the samples' columns with columns=[a,b]."
            )
        found = score_rows(points, Reference(real, real.shape[1]), seed, metrics or ("energy", *METRICS))
    return found | {"nfe": None}


def owns_samples(samples: str, reference: str) -> bool:
    """A folder or a Hub id as the reference goes by the samples."""
    path = Path(reference).expanduser()
    if PointData(reference).is_shape:
        return True
    return may_hold_numbers(Path(samples).expanduser()) and (not path.is_file() or may_hold_numbers(path))


def _read_reference(name: str, how: Reading, columns: Sequence[str] | None, by_position: bool) -> np.ndarray:
    """Of a source with splits, the one that does not train."""
    table, held_out = read_splits(PointData(name, **asdict(how)), columns, by_position)
    return shuffled(table.values if held_out is None else held_out)


def _own_rows(model: PointModel, settings: Settings) -> Rows:
    source, limit = settings["data.source"], settings["data.limit"]
    data = PointData(source, limit=limit, columns=tuple(model.columns), **asdict(Reading.of(settings)))
    cure = "Name a table to score against with reference=."
    try:
        rows = load_rows(data, model.condition_columns)
    except UserError as error:
        raise UserError(f"The model's own table, {source}, is gone or can't be read. {cure}") from error
    if rows.fingerprint != model.card.data["content"]:
        raise UserError(f"{source} has changed since the model was trained on it. {cure}")
    return rows


def _refuse_energy(metrics: Sequence[str]) -> None:
    if "energy" in metrics:
        raise UserError(f"energy is for tables. A built-in shape is scored by {', '.join(METRICS)}.")


def _only(metrics: Sequence[str], scores: Scores) -> Scores:
    dropped = set(METRICS) - set(metrics or METRICS)
    return {name: value for name, value in scores.items() if name.removesuffix("_floor") not in dropped}


SPEC = TaskSpec(
    PointModel,
    new_task,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples,
    audit=lambda task, out: task.audit(out),
    curves=("w1", "energy"),
    shares_pairings=True,
)
