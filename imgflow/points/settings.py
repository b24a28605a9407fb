"""The settings of points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from imgflow.config.resolve import Config
from imgflow.config.schema import Eval
from imgflow.config.values import Help
from imgflow.models.conditions import Values
from imgflow.sources.names import BUILT_IN_PREFIX
from imgflow.sources.settings import Reading

SHAPES = ("circle", "moons", "s_curve", "swiss_roll")
Origin = Literal["auto", "gaussian", "circle", "moons", "s_curve", "swiss_roll"]


@dataclass(frozen=True)
class PointData(Reading):
    source: Annotated[str, Help(f"a table, a folder or Hub id of tables, or {', '.join(SHAPES)}")] = "s_curve"
    noise: Annotated[Origin, Help("where the flow starts; auto: the other moon for moons, else Gaussian")] = "auto"
    limit: Annotated[int | None, Help("train on this many points; default: all, or fresh ones", least=1)] = None
    columns: Annotated[tuple[str, ...], Help("the table's columns to model; default: all")] = ()

    @property
    def is_shape(self) -> bool:
        return self.source.removeprefix(BUILT_IN_PREFIX) in SHAPES

    @property
    def gaussian_noise(self) -> bool:
        return self.noise == "gaussian" or (
            self.noise == "auto" and self.source.removeprefix(BUILT_IN_PREFIX) != "moons"
        )


@dataclass(frozen=True)
class PointEval(Eval):
    n: Annotated[int, Help("points in an evaluation", least=2, most=20_000)] = 2048


class ColumnValues(Values):
    """Most values occur in one row only, so without weight decay the network fits the noise of that row."""

    preset: ClassVar = {**Values.preset, "optimizer.weight_decay": 0.1}


def objections(config: Config[PointData, PointEval]) -> Iterator[str]:
    if config.objective.build().needs_gaussian_noise and not config.data.gaussian_noise:
        yield "Hutchinson's estimate holds only for independent Gaussian noise. Set data.noise=gaussian."
    if config.sample.guidance and not config.condition.build().dropout:
        yield "sample.guidance needs a condition that training sometimes hides: condition=values, with some dropout."
    if config.data.is_shape and (config.data.columns or config.condition.name != "none"):
        yield f"{config.data.source} has no columns to choose or to condition on. Set data.source to a table."
    if not config.data.is_shape and not config.data.gaussian_noise:
        yield f"data.noise={config.data.noise} is for the built-in shapes. A table's flow starts from Gaussian noise."
