"""A built-in shape, as the trainer sees it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.flow.estimators import straightness
from imgflow.points.distances import score_points
from imgflow.points.model import PointInfo, PointModel
from imgflow.points.plots import plot
from imgflow.points.settings import PointData, PointEval
from imgflow.points.shapes import draw_data, draw_noise, shape_named
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import upload
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices, seeded
from imgflow.training.task import Examples, Request, Scored, Scores, Selection


class ShapeTask:
    selection = Selection("w1")
    held_out = 2048

    def __init__(self, config: Config[PointData, PointEval], ranks: Ranks, origin: PointModel | None = None) -> None:
        self.data, self.ranks = replace(config.data, source=str(shape_named(config.data.source))), ranks
        data, self.gaussian_noise = self.data, self.data.gaussian_noise
        self.fingerprint = fingerprint(data.source, data.noise, data.limit)
        start = "Gaussian noise" if data.gaussian_noise else "the other moon" if data.noise == "auto" else data.noise
        self.summary = f"{data.limit or 'fresh'} points of {data.source}, from {start}"
        self.fixed = draw_data(data, data.limit, seeded(0, "points")).to(ranks.device) if data.limit else None
        self.model = PointModel.for_training(
            config, PointInfo(source=data.source, noise=data.noise), ranks.device, origin
        )

    def examples(self, request: Request) -> Examples:
        if self.fixed is None or request.held_out:
            points = draw_data(self.data, request.size, request.generator)
        else:
            rows = epoch_indices(len(self.fixed), request.seed, request.index * request.size, request.size)
            points = self.fixed[upload(rows, self.ranks.device)]
        return Examples(points[request.rows], draw_noise(self.data, request.size, request.generator)[request.rows])

    def audit(self, out: Path) -> list[str]:
        return ["Points are drawn as they are needed: there is nothing to prepare."]

    def prepare_evaluation(self) -> None:
        """Points need nothing fetched."""

    def score(self, model: PointModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scored:
        host = model.on_host()

        def preview(stem: Path) -> Path:
            return plot(host, host.generate(range(2048), sampling, seed), sampling, seed, stem.with_suffix(".png"))

        return Scored(score_model(model, self.data, sampling, n, seed, self.ranks), preview)


@torch.no_grad()
def score_model(
    model: PointModel, data: PointData, sampling: Sampling, n: int, seed: int, ranks: Ranks
) -> Callable[[], Scores]:
    job = model.for_job(sampling, n, scoring=True)
    shares: list[Tensor] = ranks.gather(job.generate(ranks.share(n), sampling, seed))
    effort = job.effort(sampling, n, ranks)
    bend = straightness(job.velocity(), job.noise(seed, range(min(n, 512))).to(job.device), 100)[0].mean().item()

    def scores() -> Scores:
        found = score_points(torch.cat(shares), data, seed)
        return found | {"protocol": job.protocol(found["protocol"]), "straightness": bend} | effort

    return scores
