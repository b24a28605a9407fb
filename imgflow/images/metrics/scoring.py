"""FID and its relatives, through torch-fidelity. Each process extracts its share, and only features are kept."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.data.dataset import ImageSet
from imgflow.images.data.holdout import Rows
from imgflow.images.feed import Feed, Trial
from imgflow.images.metrics.copies import CopyCheck, Findings
from imgflow.images.metrics.features import DISTANCES, Extractor, gather_features
from imgflow.images.metrics.fidelity import FIDELITY, Fidelity
from imgflow.images.metrics.reference import Pictures, Statistics
from imgflow.images.model import ImageModel
from imgflow.images.output import write_grid
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.training.task import Scores

Metric = Literal[
    "fid",
    "fd_dinov2",
    "fd_resnet",
    "fd_pixels",
    "kid",
    "inception_score",
    "precision",
    "recall",
    "copied",
    "psnr",
    "ssim",
    "nll",
]
NEEDS_FEATURES = {distance: name for name, distance in DISTANCES.items()} | {"inception_score": "inception"}
NEIGHBOURS = 3
SHOWN = 64


@dataclass(frozen=True)
class Real:
    """Real pictures, and how a model trained on them."""

    images: ImageSet
    rows: Rows
    augment: str = "none"

    @cached_property
    def held_out_digest(self) -> str:
        return self.images.digest(self.rows.held_out)


class Measured(NamedTuple):
    scores: Callable[[], Scores]  # the matrix work, which needs only the main process's host
    shown: Tensor  # the first samples; with a picture as input, each between the trivial answer and the right one
    findings: Findings  # whole on the main process only
    columns: int | None = None  # of a grid of them

    def draw_nearest(self, path: Path) -> None:
        """The samples that lie closest to a training picture, each with that picture on its right."""
        if self.findings.pairs:
            write_grid(self.findings.pictures, path, columns=8)


class Scorer:
    """Scores `n` samples. Every process calls `score`."""

    def __init__(
        self, extractor: Extractor, real: Real | Statistics, n: int, ranks: Ranks, metrics: Sequence[str] = ()
    ) -> None:
        self.fidelity = [name for name in FIDELITY if name in metrics or not metrics]
        self.extractor, self.n, self.ranks = extractor, n, ranks
        self.distance, selects = DISTANCES[extractor.name], isinstance(real, Real) and real.rows.select
        self.metrics = list(metrics) or (["kid", self.distance, "copied"] if selects else [self.distance])
        self.metrics = [name for name in self.metrics if name not in (*FIDELITY, "nll")]
        self._check(real)
        self.reference: Pictures | Statistics
        self.held_out, self.copies = None, None
        if isinstance(real, Statistics):
            self.reference = real
        else:
            self.reference = Pictures.of_training(extractor, real.images, n, ranks)
            if selects and "kid" in self.metrics:
                self.held_out = Pictures(extractor, real.images.pixels, real.rows.held_out, real.held_out_digest, ranks)
            if "copied" in self.metrics:
                self.copies = CopyCheck(real.images.pixels, real.rows.train, real.augment, ranks.device)
        self.protocol = fingerprint(self.reference.key, n, *([self.held_out.key] if self.held_out else []))

    def _check(self, real: Real | Statistics) -> None:
        for metric in self.metrics:
            if (needs := NEEDS_FEATURES.get(metric)) not in (None, self.extractor.name):
                raise UserError(
                    f"{metric} is measured in {needs} features, not {self.extractor.name}. Set features={needs}."
                )
            if isinstance(real, Statistics) and not needs:
                raise UserError(f"{metric} needs the real pictures as reference=, and not only their mu and sigma.")
            least = {"precision": NEIGHBOURS + 1, "recall": NEIGHBOURS + 1, "inception_score": 10}.get(metric, 2)
            if self.n < least or (isinstance(real, Real) and real.images.audit.train < least):
                raise UserError(f"{metric} needs at least {least} samples and as many reference pictures.")

    def score_model(self, model: ImageModel, sampling: Sampling, seed: int, feed: Feed | None = None) -> Measured:
        """A model that needs an input gets it from `feed`."""
        job = model.for_job(sampling, self.n // self.ranks.count, scoring=True)
        numbers, fidelity, triples = self.ranks.share(self.n), Fidelity(model.codec), list[Tensor]()

        def samples() -> Iterator[Tensor]:
            for trial in (
                feed.trials(job, numbers, sampling, seed) if feed else map(Trial, job.generate(numbers, sampling, seed))
            ):
                if self.fidelity:
                    fidelity.add(trial)
                if trial.truth is not None and trial.trivial is not None and sum(map(len, triples)) < SHOWN:
                    triple = torch.stack([trial.trivial, trial.samples.nan_to_num(), trial.truth], 1)
                    triples.append(model.codec.decode(triple.flatten(0, 1)).cpu())
                yield trial.samples

        measured = self.score(samples(), job.codec.decode)
        found = {k: v for k, v in fidelity.means(self.ranks).items() if k.removesuffix("_trivial") in self.fidelity}
        protocol = fingerprint(self.protocol, feed.protocol) if feed and job.needs_input else self.protocol
        how = {"n": self.n, "protocol": job.protocol(protocol)} | job.effort(sampling, self.n, self.ranks)
        scores = measured.scores
        if triples:
            measured = measured._replace(shown=torch.cat(triples)[: SHOWN - 1], columns=9)
        return measured._replace(scores=lambda: {k: v for k, v in scores().items() if k not in how} | found | how)

    def score(self, batches: Iterable[Tensor], decode: Callable[[Tensor], Tensor] = lambda x: x) -> Measured:
        """`batches` are this process's share of the samples."""
        shown, findings, ranks = list[Tensor](), Findings(), self.ranks

        def watched(x: Tensor) -> Tensor | None:
            nonlocal findings
            pixels = decode(x.nan_to_num())
            if sum(map(len, shown)) < SHOWN:
                shown.append(pixels.cpu())
            if self.copies:
                findings += self.copies(pixels)
            return pixels if x.isfinite().all() else None

        features = gather_features(self.extractor, map(watched, batches), len(ranks.share(self.n)), "scoring", ranks)
        findings = sum(ranks.gather(findings), Findings())
        facts = {"n": self.n, "protocol": self.protocol}
        return Measured(
            lambda: self._measure(features, findings) | facts,
            torch.cat(shown)[:SHOWN] if shown else torch.empty(0),
            findings,
        )

    def _measure(self, features: Tensor | None, findings: Findings) -> Scores:
        from torch_fidelity import metric_fid, metric_isc, metric_kid, metric_prc

        if features is None:
            return dict.fromkeys(self.metrics, math.nan)
        assert len(features) == self.n
        found: Scores = {"copied": findings.copies / self.n}
        if self.distance in self.metrics:
            statistics = metric_fid.fid_features_to_statistics(features), self.reference.statistics
            (found[self.distance],) = metric_fid.fid_statistics_to_metric(*statistics, False).values()
        if "inception_score" in self.metrics:
            assert self.extractor.classifier is not None
            logits = features @ self.extractor.classifier.T
            found["inception_score"] = metric_isc.isc_features_to_metric(logits)[metric_isc.KEY_METRIC_ISC_MEAN]
        if isinstance(self.reference, Pictures) and "kid" in self.metrics:
            real = (self.held_out or self.reference).features
            size = min(1000, len(features), len(real))
            kid = metric_kid.kid_features_to_metric(features, real, kid_subset_size=size, verbose=False)
            found["kid"] = kid[metric_kid.KEY_METRIC_KID_MEAN]
        if isinstance(self.reference, Pictures) and {"precision", "recall"} & set(self.metrics):
            found |= metric_prc.prc_features_to_metric(
                features,
                self.reference.features,
                prc_neighborhood=NEIGHBOURS,
                prc_batch_size=2048,
                save_cpu_ram=True,
                verbose=False,
            )
        return {metric: float(found[metric]) for metric in self.metrics}
