"""A model of 2D points."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.resolve import Schema
from imgflow.config.schema import Sampling
from imgflow.config.values import Help
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.conditions import UNCONDITIONAL
from imgflow.models.denoiser import Denoiser
from imgflow.models.embeddings import WAVES, StepEmbedding, waves
from imgflow.models.trained import Trained, check_count, finite
from imgflow.points.settings import SHAPES, Origin, PointData, PointEval, Shape, objections
from imgflow.points.shapes import draw_noise
from imgflow.runtime.seeds import in_blocks

POINTS_AT_ONCE = 8192


@dataclass(frozen=True)
class Mlp(Backbone):
    width: Annotated[int, Help("of the hidden layers", least=1)] = 128
    layers: Annotated[int, Help("hidden layers", least=1)] = 3
    dropout: Annotated[float, Help("after each hidden layer", least=0, most=0.9)] = 0.0

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> nn.Module:
        return PointNetwork(self, inputs.takes_step)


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


class PointInfo(TypedDict):
    source: Shape
    noise: Origin


class PointModel(Trained[PointInfo]):
    schema = Schema(
        PointData, Sampling, PointEval, Menu({"mlp": Mlp}, (nn.Module, Backbone)), UNCONDITIONAL, objections, (), SHAPES
    )
    denoiser_class, example = PointDenoiser, "n=2048 out=points.png"

    @property
    def inputs(self) -> Inputs:
        return Inputs((2,), self.card.min_step is not None)

    @property
    def data(self) -> PointData:
        return PointData(self.card.data["source"], self.card.data["noise"])

    def noise(self, seed: int, rows: range) -> Tensor:
        return in_blocks(seed, rows, 512, lambda n, generator: draw_noise(self.data, n, generator))

    def generate(self, rows: range, sampling: Sampling, seed: int) -> Tensor:
        parts = self.noise(seed, rows).split(POINTS_AT_ONCE)
        return torch.cat([self.solve(self.velocity(), noise, sampling).cpu() for noise in parts])

    def sample(
        self, n: int = 2048, steps: int | None = None, solver: str | None = None, seed: int = 0, grid: str | None = None
    ) -> Tensor:
        """`n` points, as float N x 2."""
        sampling = self.sampling(steps=steps, solver=solver, grid=grid)
        return finite(self.for_job(sampling, check_count(n, seed)).generate(range(n), sampling, seed))
