"""A task's network, with all that turns it into a `flow.Model`."""

from collections.abc import Mapping
from functools import partial
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from imgflow.flow import Model, Parametrization
from imgflow.runtime.hardware import DTYPES

M = TypeVar("M", bound=nn.Module)


class Denoiser(nn.Module):
    """Only the network runs in half precision: the equations around it stay in fp32."""

    static_shapes = True
    gains_from_half = True

    def __init__(self, network: nn.Module, parametrization: Parametrization, min_step: float | None) -> None:
        super().__init__()
        self.network, self.parametrization, self.min_step = network, parametrization, min_step
        self.precision = "fp32"
        self.recompute = False

    @property
    def prefers_fp32(self) -> bool:
        return self.parametrization.needs_fp32 or not self.gains_from_half

    def autocast(self, like: Tensor) -> torch.autocast:
        # Cached casts would let a teacher's call, which has no gradient, cut the student's.
        half = DTYPES[self.precision] != torch.float32
        return torch.autocast(like.device.type, DTYPES[self.precision] if half else None, half, cache_enabled=False)

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
        with self.autocast(x):
            if self.recompute and torch.is_grad_enabled():
                output = checkpoint(partial(self.network, **condition), x, t, d, use_reentrant=False)
            else:
                output = self.network(x, t, d, **condition)
        return output.to(x.dtype)

    def bind(self, condition: Mapping[str, Tensor]) -> Model:
        return Model(self, self.parametrization, self.min_step, condition)

    def embed(self, data: Tensor) -> Tensor:
        """The data as points of the space in which they flow."""
        return data

    def terms(self, data: Tensor, condition: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Named losses, one a sample, that the task adds to the objective's."""
        return {}

    def allow_forward_derivatives(self) -> None:
        """GroupNorm has a forward-mode derivative only for contiguous fp32 input."""
        for layer in self.modules():
            if isinstance(layer, nn.GroupNorm):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float().contiguous())


class Frozen(Generic[M]):
    """A teacher, a VAE or a feature network. It is no submodule of its holder, so it is never copied or saved."""

    def __init__(self, module: M) -> None:
        self.module = module.requires_grad_(False).eval()

    def __deepcopy__(self, memo: object) -> Self:
        return self
