"""`imgflow sample`, `eval` and `prepare` for fields. A function's keyword arguments are its command's keys."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from torch import Tensor

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.images.data.holdout import Rows
from imgflow.images.evaluation import condition_of
from imgflow.images.feed import Feed
from imgflow.images.fields.dataset import FieldSet, load_fields
from imgflow.images.fields.formats import format_of, opened
from imgflow.images.fields.model import FieldModel
from imgflow.images.fields.plots import draw_fields, draw_statistics
from imgflow.images.fields.scoring import SHOWN, FieldScorer, summary_of
from imgflow.images.fields.settings import FieldData, FieldReading
from imgflow.images.fields.statistics import compare
from imgflow.images.fields.task import FieldTask, arrays_of, rows_of
from imgflow.images.metrics.fidelity import FIDELITY, likelihood
from imgflow.images.options import Edit, SampleOptions
from imgflow.images.output import Writer, channels_last, deliver, write_array
from imgflow.images.planning import plan_outputs
from imgflow.models.codecs import Standardised
from imgflow.runtime.cache import evict
from imgflow.runtime.files import fingerprint, new_file
from imgflow.sources.archives import is_archive
from imgflow.sources.names import local_files
from imgflow.training.spec import Context, ModelContext, Seed, TaskSpec, Writes
from imgflow.training.task import Scores

Metric = Literal["field_error", "psnr", "ssim", "nll"]


@dataclass(frozen=True)
class FieldEdit(Edit, FieldReading):
    """With how the files of `input=` are read."""


@dataclass(frozen=True)
class Scoring(FieldReading):
    n: Annotated[int | None, Help("", least=2)] = None
    metrics: tuple[Metric, ...] = ()
    plot: Annotated[Path | None, Writes((".png",))] = None


def sample(
    context: ModelContext[FieldModel],
    out: Annotated[Path, Writes((".npy", ".npz", ".png"), folder=True)],
    how: FieldEdit,
    n: Annotated[int | None, Help("", least=1)] = None,
    seed: Seed = 0,
    input: str = "",
    mask: str = "",
) -> None:
    model = context.model.reading_as(how)
    is_preview = out.suffix.lower() == ".png"
    outputs = plan_outputs(
        model, SampleOptions(n, seed, None, input or None, mask or None, how), SHOWN if is_preview else 64
    )
    writers: dict[str, Writer] = {".npy": _write_stack, ".npz": write_array}
    writers[".png"] = lambda fields, path: draw_fields(fields, model.channels, path)
    deliver(outputs, context.sampling, out, context.ranks, writers, (".npy", _write_field))


def _write_stack(fields: Tensor, path: Path) -> None:
    with new_file(path) as partial, partial.open("wb") as file:
        np.save(file, channels_last(fields))


def _write_field(field: Tensor, path: Path) -> None:
    np.save(path, channels_last(field[None])[0])


def evaluate(
    context: ModelContext[FieldModel], how: Scoring, reference: str | None = None, input: str = "", seed: Seed = 0
) -> Scores:
    model, ranks, trained = context.model, context.ranks, context.model.card.training
    condition, fields = condition_of(context, reference, input, how.metrics), _reference(context, reference, how)
    rows = Rows(np.arange(fields.count), np.arange(0), False) if reference else rows_of(fields)
    feed = Feed(model, arrays_of(fields, condition), rows)
    found = likelihood(feed, how.n, seed, ranks) if "nll" in how.metrics else {}
    if set(how.metrics) != {"nll"}:
        n = how.n or trained["eval.n"] * max(1, trained["eval.final_multiple"])
        n = how.n or len(feed.unseen) if set(how.metrics) & set(FIDELITY) else n
        if measured := FieldScorer(feed, fields.content, ranks)(model, context.sampling, n, seed):
            found |= measured.scores
            if how.plot and isinstance(model.codec, Standardised):
                draw_statistics(measured.samples, measured.real, model.codec, model.channels, how.plot)
    return ranks.on_main(lambda: found)


def _reference(context: ModelContext[FieldModel], named: str | None, how: Scoring) -> FieldSet:
    model, reading = context.model, how.changed(FieldReading)
    if named:
        fields = load_fields(FieldData(named, **reading))
    elif source := context.run.get("data.source") or model.card.data.get("source"):
        stored = {**model.card.training, **context.run}
        fields = load_fields(
            FieldData.of(stored | {"data.arrays": tuple(stored["data.arrays"])}, source=source, **reading)
        )
        if fields.content != model.card.data["content"]:
            raise UserError(f"{source} has changed since the model was trained. To use it, name it with reference=.")
    else:
        raise UserError("This model does not say where its data is. Name the real fields with reference=.")
    _require_shape(fields, (*model.shape[1:], model.shape[0]), "the model's fields")
    return fields


def _require_shape(fields: FieldSet, shape: tuple[int, ...], others: str) -> None:
    if fields.pixels.shape[1:] != shape:
        found, wanted = (" x ".join(map(str, sides)) for sides in (fields.pixels.shape[1:], shape))
        raise UserError(f"{fields.data.source} has fields of {found}, and {others} are {wanted}.")


def evaluate_samples(context: Context, samples: str, how: Scoring, reference: str) -> Scores:
    if set(how.metrics) - {"field_error"}:
        raise UserError("For fields, psnr, ssim and nll are scores of a model. Name it in place of its samples.")

    def scores() -> Scores:
        real = load_fields(FieldData(reference, **how.changed(FieldReading)))
        made = load_fields(FieldData(samples, limit=how.n))
        _require_shape(made, real.pixels.shape[1:], "the real ones")
        ours, theirs = (summary_of(part.pixels, np.arange(part.count), real.codec) for part in (made, real))
        if made.key != real.key:
            evict("fields", made.key)  # samples are scored once, and would fill the cache
        if how.plot:
            draw_statistics(ours, theirs, real.codec, real.channels, how.plot)
        return compare(ours, theirs) | {"n": made.count, "protocol": fingerprint(real.content, made.count), "nfe": None}

    return context.ranks.on_main(scores)


def owns_samples(samples: str, reference: str) -> bool:
    """Arrays that can't be pictures."""
    file = next(
        (file for file in local_files(samples) if format_of(file.name) and ".tif" not in file.name.lower()), None
    )
    if not file or is_archive(file.name):
        return False
    with opened(file.name, str(file)) as arrays:
        stacks = [array for array in arrays.values() if len(array.shape) > 2]
    return any(x.dtype != np.uint8 or (len(x.shape) == 4 and not {x.shape[1], x.shape[3]} & {1, 3}) for x in stacks)


def audit(task: FieldTask, out: Path) -> list[str]:
    shown = task.feed.shown(min(SHOWN, len(task.rows.train)))
    return [*task.fields.findings, f"preview     {draw_fields(shown, task.model.channels, out)}"]


SPEC = TaskSpec(
    FieldModel,
    FieldTask,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples,
    audit,
    curves=("field_error", "histogram_error", "spectrum_error", "crps"),
)
