"""Scores against a table. Distances are between standardised rows, so that no column counts more for its units."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.models.codecs import Standardised
from imgflow.points.distances import METRICS, distances
from imgflow.points.gaussian import LinearGaussian
from imgflow.points.model import PointModel, normal_rows
from imgflow.points.rows import digest
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.training.task import Scores

MIN_REAL, MAX_EACH = 2048, 256


@dataclass(frozen=True)
class Reference:
    """Rows in a random order, of which the first `width` columns are modelled and the rest are the condition."""

    real: np.ndarray
    width: int
    train: np.ndarray | None = None

    @property
    def fitted(self) -> np.ndarray:
        """The rows that set the scale and the Gaussian."""
        return self.real if self.train is None else self.train

    @property
    def conditional(self) -> bool:
        return self.real.shape[1] > self.width

    @cached_property
    def scale(self) -> Standardised:
        return Standardised.of([self.fitted])

    @cached_property
    def gaussian(self) -> LinearGaussian:
        return LinearGaussian(*self.standardised(self.fitted))

    def standardised(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The modelled columns, and the condition."""
        both = self.scale.encode(torch.from_numpy(rows)).double()
        return both[:, : self.width], both[:, self.width :]

    def inputs(self, n: int) -> tuple[Tensor, int]:
        """The condition of each of about `n` samples, and how many samples in a row share one."""
        count = min(len(self.real), n // 2)
        each = min(n // count, MAX_EACH)
        return torch.from_numpy(self.real[:count, self.width :]).repeat_interleave(each, 0), each


def energy_distance(samples: Tensor, real: Tensor) -> float:
    """`2 E|X - Y| - E|X - X'| - E|Y - Y'|`, without bias: 0 for equal distributions, and positive for any others."""
    return float(2 * _total_gap(samples, real) / (len(samples) * len(real)) - _spread(samples) - _spread(real))


def energy_score(samples: Tensor, real: Tensor) -> float:
    """`2 E|X - y| - E|X - X'|` for N x K x d samples and the N real rows of their conditions.

    Only the true conditional distribution reaches its least value (Gneiting and Raftery 2007).
    """
    return float((2 * (samples - real[:, None]).norm(dim=2).mean(1) - _spread(samples)).mean())


def _total_gap(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([torch.cdist(part, b).sum((-2, -1)) for part in a.split(1024, -2)]).sum(0)


def _spread(x: Tensor) -> Tensor:
    return _total_gap(x, x) / max(1, x.shape[-2] * (x.shape[-2] - 1))


def score_rows(rows: np.ndarray, reference: Reference, seed: int, metrics: Collection[str], each: int = 1) -> Scores:
    """`rows` are samples beside their conditions. The floors are what as many other real rows score."""
    n, (samples, given) = len(rows), reference.standardised(rows)
    count = n // each if reference.conditional else max(n, MIN_REAL)
    real = reference.standardised(reference.real[:count])[0]

    def energy(x: Tensor) -> float:
        return energy_score(x.reshape(count, each, -1), real) if reference.conditional else energy_distance(x, real)

    found: Scores = {}
    if "energy" in metrics:
        trivial = reference.gaussian.sample(given, normal_rows(seed, range(n), reference.width))
        found |= {"energy": energy(samples), "energy_gaussian": energy(trivial)}
    if (wanted := [name for name in METRICS if name in metrics]) and not reference.conditional:
        spare = (reference.real[count:] if reference.train is None else reference.train)[:n]
        clouds = {"": samples} | ({"_floor": reference.standardised(spare)[0]} if len(spare) == n else {})
        for suffix, cloud in clouds.items():
            found |= {name + suffix: value for name, value in distances(cloud, real).items() if name in wanted}
    return found | {"n": n, "protocol": fingerprint(digest(reference.real[:count]), digest(reference.fitted), n)}


def score_table(
    model: PointModel,
    reference: Reference,
    sampling: Sampling,
    n: int,
    seed: int,
    ranks: Ranks,
    metrics: Collection[str],
) -> tuple[np.ndarray, Callable[[], Scores]]:
    """Called by every process. The main one gets the samples beside their conditions, and can score them."""
    given, each = reference.inputs(n) if reference.conditional else (torch.empty(n, 0), 1)
    job = model.for_job(sampling, n := len(given), scoring=True)
    shares: list[Tensor] = ranks.gather(job.generate(ranks.share(n), sampling, seed, given))
    effort = job.effort(sampling, n, ranks)
    rows = torch.cat([model.codec.decode(torch.cat(shares)), given], 1).numpy() if ranks.main else np.empty(0)

    def scores() -> Scores:
        found = score_rows(rows, reference, seed, metrics, each)
        return found | {"protocol": job.protocol(found["protocol"])} | effort

    return rows, scores


def score_likelihood(model: PointModel, reference: Reference, n: int, seed: int) -> Scores:
    """Of the first `n` real rows, in nats a dimension and the data's units."""
    rows, width = reference.real[:n], reference.width
    log_prob = model.log_prob(rows[:, :width], rows[:, width:] if reference.conditional else None, seed=seed)

    def as_the_flow_sees(part: np.ndarray) -> tuple[Tensor, Tensor]:
        return model.continuous(torch.from_numpy(part[:, :width]), seed), reference.standardised(part)[1]

    trivial = LinearGaussian(*as_the_flow_sees(reference.fitted)).log_prob(*as_the_flow_sees(rows))
    (dimensions,) = model.inputs.shape
    return {
        "nll": -log_prob.mean().item() / dimensions,
        "nll_gaussian": -trivial.mean().item() / dimensions + model.codec.scale.log_scale,
        "n": len(rows),
        "protocol": fingerprint(digest(rows)),
    }
