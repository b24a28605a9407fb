"""The settings of points."""

from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.schema import Eval
from imgflow.config.values import Help

Shape = Literal["circle", "moons", "s_curve", "swiss_roll"]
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
class Mlp:
    width: Annotated[int, Help("of the hidden layers", least=1)] = 128
    layers: Annotated[int, Help("hidden layers", least=1)] = 3
    dropout: Annotated[float, Help("after each hidden layer", least=0, most=0.9)] = 0.0


@dataclass(frozen=True)
class PointEval(Eval):
    n: Annotated[int, Help("points in an evaluation", least=2, most=20_000)] = 2048
