"""A model of points: sampling and density."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NotRequired, Self, TypedDict

import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.resolve import Config, Schema
from imgflow.config.schema import Sampling
from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.flow import Model
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.card import Card
from imgflow.models.codecs import Standardised
from imgflow.models.conditions import Condition, Numbers, Size
from imgflow.models.denoiser import Denoiser
from imgflow.models.embeddings import WAVES, StepEmbedding, condition_embedding, waves
from imgflow.models.given import read_given
from imgflow.models.trained import Trained, check_count, finite
from imgflow.models.weights import copy_weights
from imgflow.points.columns import PLANE, Columns, dequantised
from imgflow.points.settings import SHAPES, ColumnValues, Origin, PointData, PointEval, objections
from imgflow.points.shapes import draw_noise
from imgflow.runtime.seeds import in_blocks, seeded
from imgflow.sources.layout import some

POINTS_AT_ONCE, DENSITIES_AT_ONCE = 8192, 2048
DEFAULT_COUNT, NOISE_BLOCK = 2048, 512
LINEAR_MAPS = 8


@dataclass(frozen=True)
class Mlp(Backbone):
    width: Annotated[int, Help("of the hidden layers", least=1)] = 128
    layers: Annotated[int, Help("hidden layers", least=1)] = 3
    dropout: Annotated[float, Help("after each hidden layer", least=0, most=0.9)] = 0.0

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> nn.Module:
        return PointNetwork(self, inputs.takes_step, inputs.shape[0], inputs.conditions.get("condition"))


class PointNetwork(nn.Module):
    def __init__(self, settings: Mlp, takes_step: bool, dimensions: int = 2, size: Size | None = None) -> None:
        super().__init__()
        width = settings.width
        self.position, self.time = nn.Linear(dimensions, width), nn.Linear(2 * WAVES, width, bias=False)
        self.step = StepEmbedding(width) if takes_step else None
        layers: list[nn.Module] = []
        for outputs in [width] * (settings.layers - 1) + [dimensions]:
            layers += [nn.SiLU(), nn.Dropout(settings.dropout), nn.Linear(width, outputs)]
        self.layers = nn.Sequential(*layers)
        self.condition = condition_embedding(size, width) if size else None
        self.linear = LinearField(dimensions, size.n) if size else None

    def forward(self, x: Tensor, t: Tensor, d: Tensor, condition: Tensor | None = None) -> Tensor:
        time = waves(t, 8.0)
        hidden = self.position(x) + self.time(time)
        hidden = hidden + self.step(d) if self.step else hidden
        if self.condition and self.linear:
            return torch.as_tensor(self.layers(hidden + self.condition(condition)) + self.linear(x, condition, time))
        return torch.as_tensor(self.layers(hidden))


class LinearField(nn.Module):
    """`A(t) x + B(t) c`, the whole field of a linear Gaussian problem. It leaves the hidden layers less to overfit."""

    def __init__(self, dimensions: int, values: int) -> None:
        super().__init__()
        self.maps = nn.Linear(dimensions + values, dimensions * LINEAR_MAPS, bias=False)
        self.mixture = nn.Linear(2 * WAVES, LINEAR_MAPS)
        nn.init.zeros_(self.maps.weight)

    def forward(self, x: Tensor, condition: Tensor, time: Tensor) -> Tensor:
        fields = self.maps(torch.cat([x, condition], 1)).unflatten(1, (-1, LINEAR_MAPS))
        return torch.as_tensor((fields * self.mixture(time)[:, None]).sum(2))


class PointDenoiser(Denoiser):
    gains_from_half = False


class PointInfo(TypedDict):
    source: str
    noise: Origin
    columns: NotRequired[dict[str, Any]]  # the fields of a table's `Columns`
    condition: NotRequired[dict[str, Any]]  # the fields of the condition's `Standardised`
    content: NotRequired[str]  # the fingerprint of the table's rows


class PointModel(Trained[PointInfo]):
    schema = Schema(
        PointData,
        Sampling,
        PointEval,
        Menu({"mlp": Mlp}, (nn.Module, Backbone)),
        Menu({"none": Condition, "values": ColumnValues}),
        objections,
        sources=SHAPES,
    )
    denoiser_class = PointDenoiser

    @classmethod
    def for_training(cls, config: Config, info: PointInfo, device: torch.device, origin: Self | None) -> Self:
        model = cls(Card.of(config, info, origin.card if origin else None), device)
        if origin:
            skip = () if origin.condition_columns == model.condition_columns else ("condition.", "linear.")
            copy_weights(origin.denoiser.network, model.denoiser.network, skip)
        return model

    @property
    def example(self) -> str:  # type: ignore[override]
        if self.condition:
            return "input=INPUTS.csv n=100 out=samples.csv"
        return "n=2048 out=samples.csv" if self.is_table else "n=2048 out=points.png"

    @property
    def is_table(self) -> bool:
        return "columns" in self.card.data

    @cached_property
    def codec(self) -> Columns:
        return Columns(**self.card.data["columns"]) if self.is_table else PLANE

    @cached_property
    def condition(self) -> Numbers | None:
        scale = self.card.data.get("condition")
        return Numbers(Standardised(**scale), self.card.condition["dropout"]) if scale else None

    @property
    def columns(self) -> list[str]:
        """The names of a sample's columns."""
        return list(self.codec.names)

    @property
    def condition_columns(self) -> list[str]:
        return list(self.card.condition.get("columns", ()))

    @property
    def guidable(self) -> bool:
        return bool(self.condition and self.condition.dropout)

    @property
    def inputs(self) -> Inputs:
        sizes = {"condition": self.condition.size} if self.condition else {}
        return Inputs((len(self.codec.varying),), self.card.min_step is not None, sizes)

    @property
    def data(self) -> PointData:
        return PointData(self.card.data["source"], self.card.data["noise"])

    def noise(self, seed: int, rows: range) -> Tensor:
        if self.is_table:
            return normal_rows(seed, rows, *self.inputs.shape)
        return in_blocks(seed, rows, NOISE_BLOCK, lambda n, generator: draw_noise(self.data, n, generator))

    def velocity_of(self, rows: range, guidance: float = 0.0, given: Tensor | None = None) -> Model:
        """`given` has a row for each sample. Without it, values are made up, which is enough to fit a solver."""
        if not self.condition:
            return self.velocity()
        if given is None:
            normal = normal_rows(0, range(rows.stop), len(self.condition_columns))
            given = self.condition.scale.decode(normal)
        value = self.condition.for_sampling(rows, given).to(self.device)
        return self.velocity(self.network(guidance, {"condition": self.condition.hidden(value)}), condition=value)

    def generate(self, rows: range, sampling: Sampling, seed: int, given: Tensor | None = None) -> Tensor:
        """Samples number `rows`, not yet decoded."""
        return torch.cat(
            [
                self.solve(self.velocity_of(part, sampling.guidance, given), self.noise(seed, part), sampling).cpu()
                for part in _parts(rows, POINTS_AT_ONCE)
            ]
        )

    def sample(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | None = None,
        seed: int = 0,
        grid: str | None = None,
        input: Any = None,
        guidance: float | None = None,
    ) -> Tensor:
        """`n` points (2048), or `n` (1) for each row of `input`, input by input. A table's are float64."""
        sampling = self.sampling(steps=steps, solver=solver, grid=grid, guidance=guidance)
        return self.draw(n, sampling, seed, self.read_input(input))

    def draw(self, n: int | None, sampling: Sampling, seed: int, inputs: Tensor | None) -> Tensor:
        n = check_count((DEFAULT_COUNT if inputs is None else 1) if n is None else n, seed)
        given = None if inputs is None else inputs.repeat_interleave(n, 0)
        rows = range(n if given is None else len(given))
        x = finite(self.for_job(sampling, len(rows)).generate(rows, sampling, seed, given))
        return self.codec.decode(x) if self.is_table else x

    def read_input(self, input: Any) -> Tensor | None:
        """The condition's columns, from a table's path or an array."""
        if input is None and self.condition:
            raise UserError(f"This model needs input=, a table with the columns {some(self.condition_columns)}.")
        if input is not None and not self.condition:
            raise UserError("This model was trained with condition=none, so it takes no input=.")
        return None if input is None else read_given("input", input, self.condition_columns)

    def log_prob(self, x: Any, input: Any = None, steps: int | None = None, seed: int = 0) -> Tensor:
        """The log density of each row of `x` in the data's units, given one row of `input`, or one for each.

        Constant columns don't count. Whole numbers are dequantised, which gives on average a lower bound on the
        logarithm of their probability.
        """
        if not self.data.gaussian_noise:
            raise UserError("A likelihood needs a flow from Gaussian noise. Train with data.noise=gaussian.")
        job, given, points = self.for_likelihood(), self.read_input(input), read_given("x", x, self.columns)
        points = self.continuous(points, seed)
        if given is not None:
            if len(given) not in (1, len(points)):
                raise UserError(f"input has {len(given)} rows. Give one, or one for each of the {len(points)} of x.")
            given = given.expand(len(points), -1)
        densities = [
            job.log_density(job.velocity_of(part, 0.0, given), points[part.start : part.stop], part, seed, steps)
            for part in _parts(range(len(points)), DENSITIES_AT_ONCE)
        ]
        return torch.cat(densities) - points.shape[1] * self.codec.scale.log_scale

    def continuous(self, rows: Tensor, seed: int) -> Tensor:
        """The points of the flow's space at which the density of these rows is taken."""
        x = self.codec.encode(rows)
        normal = torch.randn(x.shape, generator=seeded(seed, "dequantise"))
        return dequantised(x, self.codec.intervals, normal)


def normal_rows(seed: int, rows: range, width: int) -> Tensor:
    return in_blocks(seed, rows, NOISE_BLOCK, lambda n, generator: torch.randn(n, width, generator=generator))


def _parts(rows: range, size: int) -> Iterator[range]:
    return (rows[start : start + size] for start in range(0, max(len(rows), 1), size))
