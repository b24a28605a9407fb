"""A table, as the trainer sees it."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from imgflow.config.recipes import without_folder
from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.models.codecs import Standardised
from imgflow.points.columns import Columns, dequantised
from imgflow.points.distances import METRICS
from imgflow.points.model import Mlp, PointInfo, PointModel
from imgflow.points.plots import pair_plot
from imgflow.points.rows import load_rows
from imgflow.points.scores import Reference, score_table
from imgflow.points.settings import PointData, PointEval
from imgflow.runtime.hardware import upload
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices
from imgflow.sources.layout import some
from imgflow.training.task import Examples, Request, Scored, Selection


class TableTask:
    selection = Selection("energy")
    gaussian_noise = True

    def __init__(self, config: Config[PointData, PointEval], ranks: Ranks, origin: PointModel | None = None) -> None:
        self.ranks, self.rows = ranks, load_rows(config.data, config.condition.options.get("columns", ()))
        rows, width = self.rows, len(self.rows.names)
        self.fingerprint, self.held_out = rows.fingerprint, len(rows.held_out)
        self.reference = Reference(rows.held_out, width, rows.train)
        codec = Columns.of(rows.names, rows.train[:, :width])
        if not codec.varying:
            raise UserError(f"No modelled column of {config.data.source} varies, so there is nothing to learn.")
        source = without_folder(config.data.source)
        info = PointInfo(source=source, noise="gaussian", columns=asdict(codec), content=self.fingerprint)
        if rows.conditions:
            info["condition"] = asdict(Standardised.of([rows.train[:, width:]]))
        self.model = PointModel.for_training(config, info, ranks.device, origin)
        both = torch.from_numpy(np.concatenate([rows.train, rows.held_out]))
        self.points, self.intervals = codec.encode(both).to(ranks.device), codec.intervals.to(ranks.device)
        self.condition = self.model.condition and replace(self.model.condition, table=both[:, width:])

    @property
    def summary(self) -> str:
        rows, codec, backbone = self.rows, self.model.codec, self.model.backbone
        given = f", given {some(rows.conditions)}" if rows.conditions else ""
        constant = [name for name, std in zip(codec.names, codec.std, strict=True) if not std]
        whole = [
            name for name, bounds in zip(codec.names, codec.bounds, strict=True) if bounds and name not in constant
        ]
        notes = [
            f"{kind}: {some(names)}" for kind, names in (("whole numbers", whole), ("constant", constant)) if names
        ]
        if isinstance(backbone, Mlp) and backbone.width < 2 * len(codec.varying):
            notes.append(f"the network is narrow for so many columns: try model.width={4 * len(codec.varying)}")
        counts = f"{len(rows.train):,} rows of {some(rows.names)}{given}, and {self.held_out:,} for validation"
        return "; ".join([counts, *notes, *rows.notes])

    def examples(self, request: Request) -> Examples:
        training, device = len(self.rows.train), self.ranks.device
        first, count = (training, self.held_out) if request.held_out else (0, training)
        rows = first + epoch_indices(count, request.seed, request.index * request.size, request.size)[request.rows]
        noise = request.normal(len(self.intervals))
        x = dequantised(self.points[upload(rows, device)], self.intervals, request.normal(len(self.intervals)))
        if not self.condition:
            return Examples(x, noise)
        value = upload(self.condition.for_training(x, rows), device)
        hides = request.chance(self.condition.dropout).to(device)
        value = torch.where(hides[:, None], self.condition.hidden(value), value)
        return Examples(x, noise, {"condition": value}, self.condition.pairing_classes(value))

    def audit(self, out: Path) -> list[str]:
        return [f"preview     {self._plot(out)}"]

    def prepare_evaluation(self) -> None:
        """A table needs nothing fetched."""

    def score(self, model: PointModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scored:
        metrics = ("energy", *(METRICS if final else ()))
        samples, scores = score_table(model, self.reference, sampling, n, seed, self.ranks, metrics)
        return Scored(scores, lambda stem: self._plot(stem.with_suffix(".png"), samples))

    def _plot(self, path: Path, samples: np.ndarray | None = None) -> Path:
        return pair_plot([*self.rows.names, *self.rows.conditions], path, data=self.rows.train, samples=samples)
