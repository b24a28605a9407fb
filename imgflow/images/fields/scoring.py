"""A model's fields against real ones."""

from collections.abc import Iterable
from functools import cached_property, reduce
from operator import add
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.images.data.dataset import subset
from imgflow.images.feed import Feed
from imgflow.images.fields.model import FieldModel
from imgflow.images.fields.plots import draw_fields, draw_statistics
from imgflow.images.fields.statistics import Summary, compare
from imgflow.images.metrics.fidelity import Fidelity, means
from imgflow.models.codecs import Codec, Standardised
from imgflow.runtime.console import Progress
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import derive
from imgflow.training.task import Scores

REFERENCE_FIELDS, CHUNK_VALUES = 4096, 2**22
SHOWN = 8


def summary_of(pixels: np.ndarray, rows: np.ndarray, codec: Codec) -> Summary:
    chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // CHUNK_VALUES))
    return total(Summary.of(codec.encode(torch.from_numpy(np.array(pixels[part])).movedim(3, 1))) for part in chunks)


def total(summaries: Iterable[Summary | None]) -> Summary:
    return reduce(add, filter(None, summaries))


def crps(first: Tensor, second: Tensor, truth: Tensor) -> list[float]:
    """The continuous ranked probability score, estimated from two samples. The true distribution has the least."""
    errors = ((first - truth).abs() + (second - truth).abs() - (first - second).abs()) / 2
    return errors.flatten(1).mean(1).tolist()


class Measured(NamedTuple):
    scores: Scores
    samples: Summary
    real: Summary
    shown: Tensor
    model: FieldModel

    def draw(self, stem: Path) -> Path:
        codec, channels = self.model.codec, self.model.channels
        assert isinstance(codec, Standardised)
        draw_statistics(self.samples, self.real, codec, channels, stem.with_name(f"statistics-{stem.name}.png"))
        return draw_fields(codec.decode(self.shown.nan_to_num()), channels, stem.with_suffix(".png"))


class FieldScorer:
    """A model that needs an input is compared with the held-out fields, and any other with the training set."""

    def __init__(self, feed: Feed, content: str, ranks: Ranks) -> None:
        self.feed, self.content, self.ranks = feed, content, ranks

    @cached_property
    def reference(self) -> Summary:
        rows = self.feed.rows.train
        return summary_of(self.feed.arrays.pixels, rows[subset(len(rows), REFERENCE_FIELDS)], self.feed.model.codec)

    def __call__(self, model: FieldModel, sampling: Sampling, n: int, seed: int) -> Measured | None:
        """Every process calls it, and the main one gets the result."""
        feed, ranks, numbers = self.feed, self.ranks, self.ranks.share(n)
        job = model.for_job(sampling, len(numbers), scoring=True)
        others = feed.trials(
            model.for_job(sampling, len(numbers), scoring=True), numbers, sampling, derive(seed, "crps")
        )
        made, real, errors, fidelity, shown = None, None, list[float](), Fidelity(model.codec), list[Tensor]()
        with Progress("scoring", len(numbers), "field") as progress:
            for trial in feed.trials(job, numbers, sampling, seed):
                made = total([made, Summary.of(trial.samples)])
                fidelity.add(trial)
                if trial.truth is not None:
                    real = total([real, Summary.of(trial.truth)])
                    errors += crps(trial.samples, next(others).samples, trial.truth)
                if sum(map(len, shown)) < SHOWN:
                    columns = [part for part in (trial.trivial, trial.samples, trial.truth) if part is not None]
                    shown.append(torch.stack(columns, 1)[: SHOWN // len(columns)].flatten(0, 1).cpu())
                progress.advance(len(trial.samples))
        shares, found = ranks.gather((made, real)), fidelity.means(ranks)
        found = means(ranks.gather({"crps": errors} if errors else {})) | found
        protocol = fingerprint(feed.protocol if model.needs_input else self.content, n)
        found |= {"n": n, "protocol": job.protocol(protocol)} | job.effort(sampling, n, ranks)
        if not ranks.main:
            return None
        samples = total(share[0] for share in shares)
        truth = total(share[1] for share in shares) if model.needs_input else self.reference
        scores = compare(samples, truth)
        scores["field_error"] += found.get("crps", 0.0)
        if not model.needs_input and len(feed.rows.held_out) > 1:
            unseen = summary_of(feed.arrays.pixels, feed.rows.held_out[:n], model.codec)
            scores["field_error_floor"] = compare(unseen, truth)["field_error"]
        return Measured(scores | found, samples, truth, torch.cat(shown)[:SHOWN], model)
