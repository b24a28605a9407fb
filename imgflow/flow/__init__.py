"""The equations: tensors in, tensors out. `t = 1` is noise, `t = 0` is data, and a step is `x <- x - d v`."""

from imgflow.flow.couplings import Coupling, ExactOT, Independent, Sinkhorn
from imgflow.flow.meanflow import MeanFlow
from imgflow.flow.model import Model, Velocity
from imgflow.flow.objective import Flow, Objective
from imgflow.flow.parametrizations import X0, Ddpm, Direct, Edm, Field, Parametrization
from imgflow.flow.path import Batch, interpolate
from imgflow.flow.shortcut import Shortcut
from imgflow.flow.solvers import dopri5, euler, heun, multistep
from imgflow.flow.timing import Constant, Curriculum, Geometric, LogitNormal, Timing, Uniform
from imgflow.flow.unrolled import Consistency, Unrolled

PARAMETRIZATIONS: dict[str, type[Parametrization]] = {k.__name__.lower(): k for k in (Field, X0, Direct, Edm, Ddpm)}

__all__ = [
    "X0",
    "Batch",
    "Consistency",
    "Constant",
    "Coupling",
    "Curriculum",
    "Direct",
    "Edm",
    "ExactOT",
    "Field",
    "Flow",
    "Geometric",
    "Independent",
    "LogitNormal",
    "MeanFlow",
    "Model",
    "Objective",
    "Parametrization",
    "Shortcut",
    "Sinkhorn",
    "Timing",
    "Uniform",
    "Unrolled",
    "Velocity",
    "dopri5",
    "euler",
    "heun",
    "interpolate",
    "multistep",
]
