"""What the models of all tasks share: their folder, and the way from noise to a sample."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from imgflow.config.choices import find_class
from imgflow.config.schema import Sampling
from imgflow.config.tasks import SECTIONS
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError, first_line
from imgflow.flow import Model
from imgflow.flow.fitted import FittedSolver
from imgflow.flow.grids import GRIDS
from imgflow.flow.model import Network, guided
from imgflow.flow.solvers import SOLVERS, Solver
from imgflow.models.card import Card
from imgflow.models.denoiser import Denoiser
from imgflow.models.readme import readme
from imgflow.runtime.files import new_folder, write_text
from imgflow.runtime.hardware import sampling_dtype
from imgflow.runtime.ranks import Ranks

WEIGHTS = "model.safetensors"


class Trained:
    """A model that samples. `calls` counts its network calls, one for each sample in each."""

    example: ClassVar[str]  # the arguments of `imgflow sample`, for the model's README

    def __init__(self, card: Card, denoiser: Denoiser, device: torch.device) -> None:
        self.card, self.device, self.calls = card, device, 0
        self.denoiser = denoiser.to(device).eval()
        denoiser.compute_dtype = sampling_dtype(device, denoiser.prefers_fp32)

    @classmethod
    def open(cls, folder: Path, card: Card, device: torch.device) -> Self:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        with new_folder(folder) as partial:
            self.save_weights(partial)
            self.card.write(partial)
            write_text(partial / "README.md", readme(self.card, self.example))

    def save_weights(self, folder: Path) -> None:
        write_weights(self.denoiser.network, folder / WEIGHTS)

    def sampling(self, **changes: Any) -> Any:
        """The model's own way of sampling, with the changes that are not None."""
        kind = SECTIONS[self.card.task].sample
        changes = {name: value for name, value in changes.items() if value is not None}
        values = self.card.sampling | changes
        if values["solver"] == "fitted":
            values = self._with_fitted_solver(values, "solver" in changes)
        sampling = kind(**convert_all(options_of(kind), values))
        if self.card.parametrization == "direct" and sampling.solver != "euler":
            raise UserError("This model predicts the next state and has no instantaneous field. Use solver=euler.")
        if sampling.guidance and not self.card.data.get("guidable"):
            raise UserError(
                "This model never trained with its condition hidden, so it can't be guided. Drop guidance=."
            )
        return sampling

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
            return self.denoiser(x, t, d, **condition)

        return guided(counted, null or {}, guidance)

    def velocity(self, network: Network | None = None, **condition: Tensor) -> Model:
        """The model as `imgflow.flow` sees it."""
        return replace(self.denoiser.bind(condition), network=network or self.network())

    @torch.no_grad()
    def solve(self, velocity: Model, noise: Tensor, sampling: Sampling) -> Tensor:
        solver, times = self.solver(sampling)
        return solver(velocity, noise.to(self.device), times)

    def effort(self, sampling: Sampling, n: int, ranks: Ranks) -> dict[str, Any]:
        """How `n` samples were made, with the calls that all processes counted."""
        calls = ranks.gather(self.calls)
        nfe = ranks.on_main(lambda: sum(calls) / n)
        return {"nfe": int(nfe) if nfe.is_integer() else nfe, "solver": sampling.solver, "steps": sampling.steps}


def check_count(n: int, seed: int) -> int:
    if n < 1 or not 0 <= seed < 2**32:
        raise UserError("n must be at least 1, and seed must lie between 0 and 2**32 - 1.")
    return n


def own_network(card: Card, shape: tuple[int, ...]) -> nn.Module:
    """The user's class, as `Class(shape, **options)`."""
    try:
        return find_class("model", card.network["name"], {})(shape=shape, **card.network_options)
    except (TypeError, ValueError) as error:
        raise UserError(f"model={card.network['name']} can't be built as Class(shape, **options): {error}") from error


def write_weights(module: nn.Module, path: Path) -> None:
    tensors = {
        name: t.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in module.state_dict().items()
    }
    path.write_bytes(save(tensors, {"format": "pt"}))


def read_weights(module: nn.Module, path: Path) -> None:
    try:
        module.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing, damaged or another network's: {first_line(error)}") from error


def copy_weights(source: nn.Module, target: nn.Module, skip: str | None = None) -> None:
    """For fine-tuning: what only the target has, such as a step embedding, keeps its start at zero."""
    weights = {name: value for name, value in source.state_dict().items() if not (skip and name.startswith(skip))}
    try:
        target.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        raise UserError(f"init_from names a network of another shape: {reason}") from error
