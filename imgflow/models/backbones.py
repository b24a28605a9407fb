"""What builds, saves and describes a network. The U-Net, the MLP, BERT and a user's class are equals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from imgflow.errors import UserError
from imgflow.flow import Objective
from imgflow.models.card import Card
from imgflow.models.conditions import Size
from imgflow.models.weights import copy_weights, read_weights, write_weights

WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Inputs:
    """What a network is called with: `x` of this shape a sample, `t`, `d`, and each condition by its name."""

    shape: tuple[int, ...]
    takes_step: bool
    conditions: Mapping[str, Size] = field(default_factory=dict)
    periodic: Sequence[bool] = (False, False)  # whether the rows, and the columns, wrap around


class Backbone:
    """A subclass is a dataclass, whose fields are its `model.*` settings. It needs only `build`."""

    @property
    def widest(self) -> int | None:
        """The width of its widest layers, by which Muon's default rate is set."""
        return None

    @classmethod
    def defaults_for(cls, data: Any, objective: Objective) -> dict[str, Any]:
        """The defaults that depend on the `data` settings or on the objective."""
        return {}

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> nn.Module:
        """With fresh weights. `like` is the network that it will be fine-tuned from."""
        raise NotImplementedError

    def inherit(self, source: nn.Module, target: nn.Module, changed: Collection[str]) -> None:
        """Copies weights for fine-tuning. `changed` names the conditions that now mean something else."""
        copy_weights(source, target, skip=tuple(f"extras.{name}." for name in changed))

    def save(self, network: nn.Module, folder: Path, card: Card) -> None:
        write_weights(network, folder / WEIGHTS)

    def load(self, inputs: Inputs, folder: Path) -> nn.Module:
        read_weights(network := self.build(inputs), folder / WEIGHTS)
        return network

    def hidden_matrices(self, network: nn.Module) -> list[nn.Parameter]:
        """The weights that suit Muon: those of linear and convolutional layers that are not thin."""
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [layer.get_parameter("weight") for layer in layers if min(layer.weight.shape[:2]) >= 16]

    def time_matrices(self, network: nn.Module) -> list[nn.Parameter]:
        """Those that embed the time. `optimizer.boost` raises their rate."""
        return []

    def inner_layer(self, network: nn.Module) -> nn.Module:
        """The layer whose output a loss term can hook, to read the network's inner activation."""
        raise UserError(f"{type(network).__name__} names no inner layer.")

    @staticmethod
    def as_map(activation: Tensor) -> Tensor:
        """That layer's output, as N x channels x rows x columns."""
        return activation


@dataclass(frozen=True)
class PlainModule(Backbone):
    """A user's `nn.Module`."""

    kind: type[nn.Module]
    options: Mapping[str, Any]

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> nn.Module:
        try:
            return self.kind(shape=inputs.shape, **self.options)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.kind.__name__} can't be built as Class(shape, **options): {error}") from error
