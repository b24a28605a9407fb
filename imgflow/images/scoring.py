"""FID and its relatives, through torch-fidelity. Each process extracts its share, and only features are kept."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from imgflow.console import Progress
from imgflow.errors import UserError
from imgflow.files import cache_root, fingerprint, new_file
from imgflow.images.dataset import ImageSet, subset
from imgflow.images.features import DISTANCES, Extractor
from imgflow.training.ranks import Ranks
from imgflow.training.task import Scores

Metric = Literal["fid", "fd_dinov2", "fd_pixels", "kid", "inception_score", "precision", "recall"]
MIN_REFERENCE, REFERENCE_MULTIPLE = 2048, 5
NEIGHBOURS = 3


def stored_batches(pixels: np.ndarray, rows: np.ndarray) -> Iterator[Tensor]:
    for start in range(0, len(rows), 256):
        yield rearrange(torch.from_numpy(np.array(pixels[rows[start : start + 256]])), "n h w c -> n c h w")


class Scorer:
    """Scores `n` samples against a training split. Every process calls every method."""

    def __init__(
        self, extractor: Extractor, reference: ImageSet, n: int, ranks: Ranks, metrics: Sequence[str] = ()
    ) -> None:
        self.extractor, self.n, self.ranks = extractor, n, ranks
        self.distance = DISTANCES[extractor.name]
        self.metrics = list(metrics) or [self.distance]
        # A published FID is against the whole set. The other distances have no such custom to pay for.
        limit = None if extractor.name == "inception" else max(MIN_REFERENCE, REFERENCE_MULTIPLE * n)
        rows = subset(len(reference.train), limit)
        self._check(min(n, len(rows)))
        key = fingerprint(extractor.identity, reference.audit.content, len(rows))
        self.protocol = fingerprint(key, n)
        self.path = cache_root() / "features" / f"{key}.npy"
        if not ranks.on_main(self.path.exists):
            mine = ranks.share(len(rows))
            features = self._features(
                stored_batches(reference.train, rows[mine.start : mine.stop]), len(mine), "reference"
            )
            ranks.on_main(lambda: _store(features, self.path))

    def _check(self, fewest: int) -> None:
        for metric in self.metrics:
            needs = next((name for name, distance in DISTANCES.items() if distance == metric), None)
            needs = "inception" if metric == "inception_score" else needs
            if needs not in (None, self.extractor.name):
                raise UserError(
                    f"{metric} is measured in {needs} features, not {self.extractor.name}. Set features={needs}."
                )
            least = {"precision": NEIGHBOURS + 1, "recall": NEIGHBOURS + 1, "inception_score": 10}.get(metric, 2)
            if fewest < least:
                raise UserError(f"{metric} needs at least {least} samples and as many reference pictures.")

    def score(self, batches: Iterable[Tensor | None]) -> Scores:
        """`batches` are this process's share of the samples, with None for one that was not finite."""
        features = self._features(batches, len(self.ranks.share(self.n)), "scoring")
        return self.ranks.on_main(lambda: self._measure(features)) | {"n": self.n, "protocol": self.protocol}

    def _features(self, batches: Iterable[Tensor | None], count: int, label: str) -> Tensor | None:
        mine: list[Tensor] | None = []
        with Progress(label, count, "picture") as progress:
            for batch in batches:
                if batch is None:
                    mine = None
                    break
                assert mine is not None
                mine.append(self.extractor(batch))
                progress.advance(len(batch))
        shares = self.ranks.gather(mine)
        if not shares or None in shares:
            return None
        return torch.cat([part for share in shares for part in share or ()])

    @cached_property
    def _reference(self) -> Tensor:
        return torch.from_numpy(np.load(self.path))

    @cached_property
    def _statistics(self) -> dict[str, np.ndarray]:
        from torch_fidelity.metric_fid import fid_features_to_statistics

        return dict(fid_features_to_statistics(self._reference))

    def _measure(self, features: Tensor | None) -> Scores:
        from torch_fidelity import metric_fid, metric_isc, metric_kid, metric_prc

        if features is None:
            return dict.fromkeys(self.metrics, math.nan)
        assert len(features) == self.n
        found: Scores = {}
        if self.distance in self.metrics:
            statistics = metric_fid.fid_features_to_statistics(features)
            (found[self.distance],) = metric_fid.fid_statistics_to_metric(statistics, self._statistics, False).values()
        if "kid" in self.metrics:
            size = min(1000, len(features), len(self._reference))
            kid = metric_kid.kid_features_to_metric(features, self._reference, kid_subset_size=size, verbose=False)
            found["kid"] = kid[metric_kid.KEY_METRIC_KID_MEAN]
        if "inception_score" in self.metrics:
            assert self.extractor.classifier is not None
            logits = features @ self.extractor.classifier.T
            found["inception_score"] = metric_isc.isc_features_to_metric(logits)[metric_isc.KEY_METRIC_ISC_MEAN]
        if {"precision", "recall"} & set(self.metrics):
            found |= metric_prc.prc_features_to_metric(
                features,
                self._reference,
                prc_neighborhood=NEIGHBOURS,
                prc_batch_size=2048,
                save_cpu_ram=True,
                verbose=False,
            )
        return {metric: float(found[metric]) for metric in self.metrics}


def _store(features: Tensor | None, path: Path) -> None:
    assert features is not None
    with new_file(path) as partial:
        np.save(partial, features.numpy())
