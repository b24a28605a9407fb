"""The settings of points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from imgflow.config.resolve import Config
from imgflow.config.schema import Eval
from imgflow.config.values import Help

Shape = Literal["circle", "moons", "s_curve", "swiss_roll"]
SHAPES = get_args(Shape)
Origin = Literal["auto", "gaussian", "circle", "moons", "s_curve", "swiss_roll"]


@dataclass(frozen=True)
class PointData:
    source: Annotated[Shape, Help("the 2D data set")] = "s_curve"
    noise: Annotated[Origin, Help("where the flow starts; auto: the other moon for moons, else Gaussian")] = "auto"
    limit: Annotated[int | None, Help("train on this many points; default: always fresh ones", least=1)] = None

    @property
    def gaussian_noise(self) -> bool:
        return self.noise == "gaussian" or (self.noise == "auto" and self.source != "moons")


@dataclass(frozen=True)
class PointEval(Eval):
    n: Annotated[int, Help("points in an evaluation", least=2, most=20_000)] = 2048


def objections(config: Config[PointData, PointEval]) -> Iterator[str]:
    if config.objective.build().needs_gaussian_noise and not config.data.gaussian_noise:
        yield "Hutchinson's estimate holds only for independent Gaussian noise. Set data.noise=gaussian."
    if config.sample.guidance:
        yield "sample.guidance needs a condition, and points have none."
