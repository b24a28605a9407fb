"""What the models of all tasks share: their folder, and the way from noise to a sample."""

import shlex
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self

import torch
from torch import Tensor, nn

from imgflow.config.choices import find_class
from imgflow.config.own_code import CODE
from imgflow.config.recipes import Settings, flatten
from imgflow.config.resolve import Schema
from imgflow.config.schema import Sampling
from imgflow.config.values import convert_all, options_of
from imgflow.errors import Diverged, UserError
from imgflow.flow import Model
from imgflow.flow.fitted import FittedSolver
from imgflow.flow.likelihood import log_density
from imgflow.flow.model import Network, guided
from imgflow.flow.solvers import GRIDS, SOLVERS, Solver
from imgflow.models.backbones import Backbone, Inputs, PlainModule
from imgflow.models.card import Card, Info
from imgflow.models.denoiser import Denoiser
from imgflow.models.readme import readme
from imgflow.runtime.compiler import Compiler
from imgflow.runtime.files import new_folder, write_text
from imgflow.runtime.hardware import arithmetic, choose_precision
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import sample_noise

EXACT_DIMENSIONS, LIKELIHOOD_STEPS = 16, 50
LONG_JOB, LONG_REPEATED_JOB = 500_000, 50_000  # network calls, from which compiling is expected to pay on a GPU


class Trained(Generic[Info]):
    """A model that samples. `calls` counts its network calls, one for each sample in each."""

    schema: ClassVar[Schema]
    denoiser_class: ClassVar[type[Denoiser]] = Denoiser
    example: ClassVar[str]  # the arguments of `imgflow sample`, for the model's README

    def __init__(self, card: Card[Info], device: torch.device, source: Path | nn.Module | None = None) -> None:
        """With the weights in a `source` folder, or else with fresh ones, shaped like a `source` network."""
        self.card, self.device, self.calls = card, device, 0
        # A format 1 model has no copy of its code, and nor has one whose class comes from an installed package.
        saved = {path.name: path for path in source.glob("code/*")} if isinstance(source, Path) else {}
        self.classes_chosen = {
            section: find_class(section, stored["name"], self.schema.menus[section], saved.get(section))
            for section, stored in card.choices.items()
        }
        kind, options = self.chosen("model")
        is_module = isinstance(kind, type) and issubclass(kind, nn.Module)
        self.backbone: Backbone = PlainModule(kind, options) if is_module else kind(**options)
        inputs = self.inputs
        network = (
            self.backbone.load(inputs, source) if isinstance(source, Path) else self.backbone.build(inputs, source)
        )
        self.denoiser = self.denoiser_class(network, card.build_parametrization(), card.min_step).to(device).eval()
        self.compiler: Compiler | None = None  # a trainer's, whose evaluations repeat
        self._compiled_for: int | None = None

    @property
    def inputs(self) -> Inputs:
        raise NotImplementedError

    @property
    def guidable(self) -> bool:
        """Whether training sometimes hid its condition."""
        return False

    @property
    def saved_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.denoiser.network.parameters())

    def chosen(self, section: str) -> tuple[Any, dict[str, Any]]:
        """The class and the options of the `model` or the `condition`."""
        return self.classes_chosen[section], {k: v for k, v in self.card.choices[section].items() if k != "name"}

    def sample_command(self, folder: str | Path) -> str:
        place = f"./{folder}" if str(folder).startswith("-") else str(folder)
        return f"imgflow sample {shlex.quote(place)} {self.example}" + (
            " trust_code=true" if self.card.own_classes else ""
        )

    def with_card(self, **changes: Any) -> Self:
        """The same weights under another description."""
        other = copy(self)
        other.card = replace(self.card, **changes)
        return other

    def on_host(self) -> Self:
        """A copy that another thread can save while this one goes on training."""
        tensors = (*self.denoiser.parameters(), *self.denoiser.buffers())
        copies = {id(t): t.detach().to("cpu", copy=True) for t in tensors}
        other = copy(self)
        other.denoiser, other.device = deepcopy(self.denoiser, copies), torch.device("cpu")
        return other

    def for_job(self, sampling: Sampling, n: int, scoring: bool = False) -> Self:
        """The same weights, set to draw `n` samples: in their precision, compiled if that pays, and with no calls yet.

        Unless it scores, a CPU stays in fp32, so that a seed gives the same sample on all of them.
        """
        job, exact = copy(self), self.denoiser.prefers_fp32 or (self.device.type == "cpu" and not scoring)
        job.denoiser, job.calls = copy(self.denoiser), 0
        job.denoiser.precision = choose_precision(sampling.precision, self.device, exact)
        is_long = n * sampling.steps >= (LONG_REPEATED_JOB if self.compiler else LONG_JOB)
        job.compiler = (self.compiler or Compiler("auto", self.device)) if is_long else None
        return job

    def protocol(self, of_reference: str) -> str:
        """A score depends on the precision of its samples too. Those on disk count as fp32."""
        return of_reference if self.denoiser.precision == "fp32" else f"{of_reference}-{self.denoiser.precision}"

    def save(self, folder: Path) -> None:
        with new_folder(folder) as partial:
            self.save_into(partial)

    def save_into(self, folder: Path) -> None:
        """The card comes last, so that a folder which has one is whole."""
        folder.mkdir(parents=True, exist_ok=True)
        self.save_weights(folder)
        for section, kind in self.classes_chosen.items():
            for name, content in CODE[kind].files.items() if kind in CODE else ():
                (file := folder / "code" / section / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        write_text(folder / "README.md", readme(self.card, self.sample_command("MODEL")))
        self.card.write(folder)

    def save_weights(self, folder: Path) -> None:
        self.backbone.save(self.denoiser.network, folder, self.card)

    def architecture(self) -> Settings:
        """The settings that fine-tuning must keep."""
        fixed = flatten({"model": self.card.network, "parametrization": self.card.parametrization})
        return {key: value for key, value in fixed.items() if key != "model.dropout"}

    def fine_tuning_defaults(self, needs_step: bool) -> Settings:
        """A fine-tuned model samples as its origin did, unless one of them takes single steps."""
        if needs_step or self.card.min_step is not None or self.card.fitted:
            return {}
        return {f"sample.{key}": self.card.sampling[key] for key in ("solver", "steps", "grid")}

    def require_field(self, purpose: str) -> None:
        if not self.denoiser.parametrization.has_field:
            raise UserError(f"{purpose} needs the instantaneous field, and this model has none. It samples by euler.")

    def sampling(self, **changes: Any) -> Any:
        """The model's own way of sampling, with the changes that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        values = self.card.sampling | changes
        if values["solver"] == "fitted":
            values = self._with_fitted_solver(values, "solver" in changes)
        sampling = self.schema.sample(**convert_all(options_of(self.schema.sample), values))
        if sampling.solver != "euler":
            self.require_field(f"solver={sampling.solver}")
        if self.denoiser.parametrization.untold:
            self._require_trained_step(sampling)
        if sampling.guidance and not self.guidable:
            raise UserError(
                "This model never trained with its condition hidden, so it can't be guided. Drop guidance=."
            )
        return sampling

    def _require_trained_step(self, sampling: Sampling) -> None:
        counts = [round(1 / size) for size in self.card.step_sizes]
        if [sampling.steps] != counts or sampling.grid != "uniform":
            right = f"It is right only with steps={counts[0]} grid=uniform." if counts else "No step count is right."
            raise UserError(
                f"This model predicts the next state, and was trained without being told its step. {right} "
                "A longer run, or one with init_from, learns to take any number of steps."
            )

    def _with_fitted_solver(self, values: dict[str, Any], asked: bool) -> dict[str, Any]:
        fitted = self.card.fitted
        if fitted and str(values["steps"]) == str(len(fitted["weights"])):
            return values
        if fitted and not asked:
            return values | {"solver": "multistep"}
        raise UserError(f"This model has no solver fitted to {values['steps']} steps. `imgflow tune` fits one.")

    def solver(self, sampling: Sampling) -> tuple[Solver, list[float]]:
        if sampling.solver == "fitted":
            assert self.card.fitted
            fitted = FittedSolver(**self.card.fitted)
            return fitted, fitted.times
        return SOLVERS[sampling.solver], GRIDS[sampling.grid](sampling.steps)

    def network(self, guidance: float = 0.0, null: Mapping[str, Tensor] | None = None) -> Network:
        def counted(x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
            self.calls += len(x)
            # Only batches of the first size are compiled, as a last short one would not repay it.
            self._compiled_for = self._compiled_for or len(x)
            compiles = self.compiler and self.denoiser.static_shapes and len(x) == self._compiled_for
            forward = self.compiler(_forward) if self.compiler and compiles else _forward
            with arithmetic(self.denoiser.precision, self.device):
                return forward(self.denoiser, x, t, d, condition)

        return guided(counted, null or {}, guidance)

    def velocity(self, network: Network | None = None, **condition: Tensor) -> Model:
        """The model as `imgflow.flow` sees it."""
        return replace(
            self.denoiser.bind(condition), network=network or self.network(), step_sizes=self.card.step_sizes
        )

    def noise(self, seed: int, rows: range) -> Tensor:
        raise UserError("This model has no noise of a fixed shape, so no solver can be fitted to it.")

    def velocity_of(self, rows: range, guidance: float = 0.0) -> Model:
        """For samples number `rows`."""
        return self.velocity()

    @torch.no_grad()
    def solve(self, velocity: Model, noise: Tensor, sampling: Sampling) -> Tensor:
        solver, times = self.solver(sampling)
        return solver(velocity, noise.to(self.device), times)

    def log_density(self, velocity: Model, x: Tensor, rows: range, seed: int, steps: int | None = None) -> Tensor:
        """Of points `x` of the space that flows, as float64 on the host. Take `velocity` from `for_likelihood()`."""
        if steps is not None and steps < 1:
            raise UserError("steps must be at least 1.")
        is_exact = x[0].numel() <= EXACT_DIMENSIONS
        signs = None if is_exact else sample_noise(seed, rows, x.shape[1:]).sign().to(self.device)
        return log_density(velocity, x.to(self.device), steps or LIKELIHOOD_STEPS, signs).cpu()

    def for_likelihood(self) -> Self:
        """The same weights in fp32. A DDPM's flow is not clipped, since a clipped one can't be inverted."""
        self.require_field("A likelihood")
        if self.card.parametrization == "x0":
            raise UserError(
                "With parametrization=x0 the velocity near the data is the network's error divided by a tiny time, so "
                "a likelihood would be far off. Train with parametrization=field or edm."
            )
        job = self.for_job(self.sampling(precision="fp32"), 0)
        job.denoiser._modules = job.denoiser._modules | {"parametrization": self.card.build_parametrization()}
        return job

    def effort(self, sampling: Sampling, n: int, ranks: Ranks) -> dict[str, Any]:
        """How `n` samples were made, with the calls that all processes counted."""
        calls = ranks.gather(self.calls)
        nfe = ranks.on_main(lambda: sum(calls) / n)
        return {"nfe": int(nfe) if nfe.is_integer() else nfe, "solver": sampling.solver, "steps": sampling.steps}


def _forward(denoiser: Denoiser, x: Tensor, t: Tensor, d: Tensor, condition: Mapping[str, Tensor]) -> Tensor:
    output: Tensor = denoiser(x, t, d, **condition)
    return output


def check_count(n: int, seed: int) -> int:
    if n < 1 or not 0 <= seed < 2**32:
        raise UserError("n must be at least 1, and seed must lie between 0 and 2**32 - 1.")
    return n


def finite(x: Tensor) -> Tensor:
    if not x.isfinite().all():
        raise Diverged("The model's samples are not finite numbers. Use an earlier model, or less guidance.")
    return x
