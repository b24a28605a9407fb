"""Distances between two clouds of points."""

import math
from pathlib import Path

import numpy as np
from torch import Tensor

from imgflow.points.settings import PointData
from imgflow.points.shapes import draw_data
from imgflow.runtime.cache import cached
from imgflow.runtime.files import fingerprint, read_json, write_json
from imgflow.runtime.seeds import seeded
from imgflow.training.task import Scores

METRICS = ("w1", "w2", "w3", "chamfer")


def distances(a: Tensor, b: Tensor) -> dict[str, float]:
    """Exact Wasserstein distances, and Chamfer's: the sum of both mean squared distances to the nearest point."""
    import ot
    from scipy.spatial.distance import cdist

    gaps = cdist(a.numpy(), b.numpy())
    if not np.isfinite(gaps).all():
        return dict.fromkeys(METRICS, math.nan)
    found = {f"w{p}": float(ot.emd2([], [], gaps**p, numItermax=2**31 - 1)) ** (1 / p) for p in (1, 2, 3)}
    return found | {"chamfer": float((gaps.min(0) ** 2).mean() + (gaps.min(1) ** 2).mean())}


def real_points(data: PointData, n: int, seed: int, index: int = 0) -> Tensor:
    return draw_data(data, n, seeded(seed, "reference", index))


def score_points(points: Tensor, data: PointData, seed: int) -> Scores:
    """Against as many fresh real points. The floors are what a second fresh sample scores against the same ones."""
    n = len(points)
    real = real_points(data, n, seed)
    protocol = fingerprint(real_points(data, 16, 0).mul(100).round().tolist(), n)

    def measure_floor(folder: Path) -> None:
        write_json(folder / "floor.json", distances(real_points(data, n, seed, 1), real))

    floor = read_json(cached("floors", fingerprint(protocol, seed), measure_floor) / "floor.json")
    return distances(points, real) | {f"{name}_floor": floor[name] for name in METRICS} | {"n": n, "protocol": protocol}
