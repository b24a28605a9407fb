"""Scores that have a right answer for each sample: PSNR and SSIM from scikit-image, and the likelihood."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np
from torch import Tensor

from imgflow.images.feed import Feed, Trial
from imgflow.models.codecs import Codec, Standardised
from imgflow.runtime.console import Progress
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.training.task import Scores

FIDELITY = ("psnr", "ssim")
MAX_PSNR = 100.0  # stands for an exact answer, so that one of those does not make the mean infinite
SSIM_WINDOW = 7


def fidelity(answer: np.ndarray, truth: np.ndarray, span: float) -> dict[str, float]:
    """Of two C x H x W."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    side = min(SSIM_WINDOW, *truth.shape[1:])
    with np.errstate(divide="ignore", invalid="ignore"):
        psnr = peak_signal_noise_ratio(truth, answer, data_range=span)
        window = side - 1 + side % 2
        ssim = (
            structural_similarity(truth, answer, data_range=span, channel_axis=0, win_size=window)
            if side > 2
            else math.nan
        )
    return {"psnr": min(float(psnr), MAX_PSNR), "ssim": float(ssim)}


class Fidelity:
    """Collects each sample's scores, and those of the trivial answer."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self.values = codec, defaultdict[str, list[float]](list)

    def add(self, trial: Trial) -> None:
        """Pictures count as they are saved. Fields count standardised, over the span of the true field."""
        if trial.truth is None or trial.trivial is None:
            return
        is_field = isinstance(self.codec, Standardised)

        def measured(x: Tensor) -> np.ndarray:
            return (x if is_field else self.codec.decode(x.nan_to_num())).double().cpu().numpy()

        truths = measured(trial.truth)
        for suffix, answers in (("", trial.samples), ("_trivial", trial.trivial)):
            for answer, truth in zip(measured(answers), truths, strict=True):
                for name, value in fidelity(answer, truth, (np.ptp(truth) or 1.0) if is_field else 255).items():
                    self.values[name + suffix].append(value)

    def means(self, ranks: Ranks) -> Scores:
        return means(ranks.gather(dict(self.values)))


def means(shares: Iterable[Mapping[str, list[float]]]) -> Scores:
    values = defaultdict[str, list[float]](list)
    for share in shares:
        for name, found in share.items():
            values[name] += found
    return {name: fmean(values[name]) for name in sorted(values)}


def likelihood(feed: Feed, n: int | None, seed: int, ranks: Ranks) -> Scores:
    """`nll` of the held-out rows, in nats a dimension."""
    n, dimensions = min(n or len(feed.unseen), len(feed.unseen)), feed.arrays.pixels[0].size
    found: list[float] = []
    with Progress("likelihood", len(ranks.share(n)), "sample") as progress:
        for log_probs in feed.log_probs(ranks.share(n), seed):
            found += (-log_probs / dimensions).tolist()
            progress.advance(len(log_probs))
    return means(ranks.gather({"nll": found})) | {"n": n, "protocol": fingerprint(feed.protocol, n)}
