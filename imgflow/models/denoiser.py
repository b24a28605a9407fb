"""A task's network, with all that turns it into a `flow.Model`."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from imgflow.flow import Model, Parametrization


class Denoiser(nn.Module):
    """Only the network runs in half precision: the equations around it stay in fp32."""

    static_shapes = True
    gains_from_half = True

    def __init__(self, network: nn.Module, parametrization: Parametrization, min_step: float | None) -> None:
        super().__init__()
        self.network, self.parametrization, self.min_step = network, parametrization, min_step
        self.compute_dtype = torch.float32
        self.recompute = False

    @property
    def prefers_fp32(self) -> bool:
        return self.parametrization.needs_fp32 or not self.gains_from_half

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
        # Cached casts would let a teacher's call, which has no gradient, cut the student's.
        half = self.compute_dtype != torch.float32
        with torch.autocast(x.device.type, self.compute_dtype if half else None, half, cache_enabled=False):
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

    def penalty(self, data: Tensor, condition: Mapping[str, Tensor]) -> Tensor | float:
        """A loss per sample that the task adds to the objective's."""
        return 0.0

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that suit Muon: those of linear and convolutional layers that are not thin."""
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [layer.weight for layer in layers if min(layer.weight.shape[:2]) >= 16]  # type: ignore[misc]

    def allow_forward_derivatives(self) -> None:
        """GroupNorm has a forward-mode derivative only for contiguous fp32 input."""
        for layer in self.modules():
            if isinstance(layer, nn.GroupNorm):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float().contiguous())
