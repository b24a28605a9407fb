"""A model of 2D points."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from imgflow.config.schema import Sampling
from imgflow.errors import Diverged
from imgflow.flow import Model
from imgflow.models.card import Card
from imgflow.models.denoiser import Denoiser
from imgflow.models.embeddings import WAVES, StepEmbedding, waves
from imgflow.models.trained import WEIGHTS, Trained, check_count, own_network, read_weights
from imgflow.points.settings import Mlp, PointData
from imgflow.points.shapes import draw_noise
from imgflow.runtime.seeds import in_blocks

POINTS_AT_ONCE = 8192


class PointNetwork(nn.Module):
    def __init__(self, settings: Mlp, takes_step: bool) -> None:
        super().__init__()
        width = settings.width
        self.position, self.time = nn.Linear(2, width), nn.Linear(2 * WAVES, width, bias=False)
        self.step = StepEmbedding(width) if takes_step else None
        layers: list[nn.Module] = []
        for outputs in [width] * (settings.layers - 1) + [2]:
            layers += [nn.SiLU(), nn.Dropout(settings.dropout), nn.Linear(width, outputs)]
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        hidden = self.position(x) + self.time(waves(t, 8.0))
        return torch.as_tensor(self.layers(hidden + self.step(d) if self.step else hidden))


class PointDenoiser(Denoiser):
    gains_from_half = False


class PointModel(Trained):
    example = "n=2048 out=points.png"

    @classmethod
    def create(cls, card: Card, device: torch.device) -> Self:
        if card.names_code:
            network = own_network(card, (2,))
        else:
            network = PointNetwork(Mlp(**card.network_options), card.min_step is not None)
        return cls(card, PointDenoiser(network, card.build_parametrization(), card.min_step), device)

    @classmethod
    def open(cls, folder: Path, card: Card, device: torch.device) -> Self:
        model = cls.create(card, device)
        read_weights(model.denoiser.network, folder / WEIGHTS)
        return model

    @property
    def data(self) -> PointData:
        return PointData(self.card.data["source"], self.card.data["noise"])

    def noise(self, seed: int, rows: range) -> Tensor:
        return in_blocks(seed, rows, 512, lambda n, generator: draw_noise(self.data, n, generator))

    def velocity_of(self, rows: range, guidance: float = 0.0) -> Model:
        return self.velocity()

    def generate(self, rows: range, sampling: Sampling, seed: int) -> Tensor:
        parts = self.noise(seed, rows).split(POINTS_AT_ONCE)
        return torch.cat([self.solve(self.velocity(), noise, sampling).cpu() for noise in parts])

    def sample(
        self, n: int = 2048, steps: int | None = None, solver: str | None = None, seed: int = 0, grid: str | None = None
    ) -> Tensor:
        """`n` points, as float N x 2."""
        points = self.generate(range(check_count(n, seed)), self.sampling(steps=steps, solver=solver, grid=grid), seed)
        if not points.isfinite().all():
            raise Diverged("The model's samples are not finite numbers. Use an earlier model.")
        return points
