"""AdamW and Muon. Clipping, and skipping a step that is not finite, are decided on the device."""

from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imgflow.config import schema
from imgflow.training.flat import Layout, prefixed

EPSILON = 1e-8


def learning_rate(settings: schema.AdamW, step: int, steps: int | None, batch_size: int) -> float:
    """The rate of step number `step`, counted from 1: a linear rise, a plateau and a linear fall."""
    rise = step * batch_size / settings.warmup if settings.warmup else 1.0
    fall = (steps + 1 - step) / (settings.decay * steps) if steps and settings.decay else 1.0
    return settings.lr * min(rise, 1.0, fall)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of a stack of matrices near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def whitener(correlation: float) -> Tensor:
    """The inverse square root of the 9 x 9 covariance of a kernel's taps, if it falls by this factor with each pixel.

    Neighbouring activations are alike, so a kernel's gradient is mostly its mean over the taps. Orthogonalising evens
    out the output channels only, and would leave the kernel slow to learn differences.
    """
    taps = torch.arange(3)
    values, vectors = torch.linalg.eigh(correlation ** (taps[:, None] - taps).abs().float())
    root = vectors * values.rsqrt() @ vectors.T
    return torch.kron(root, root)


class Stack(NamedTuple):
    """Hidden matrices that lie side by side, and are orthogonalised together."""

    shape: torch.Size
    tap_stride: int  # between neighbouring taps of a kernel
    boosted: bool
    height: int


class Optimizer(torch.optim.Optimizer):
    """Muon for the layout's hidden matrices, and AdamW for the rest, on flat buffers.

    torch's own Muon takes no kernels and always runs in bf16, and its fused AdamW, the only one that can skip a step
    without asking the host, can't be compiled.
    """

    def __init__(self, module: nn.Module, layout: Layout, settings: schema.AdamW, dtype: torch.dtype) -> None:
        self.layout, self.settings, self.dtype = layout, settings, dtype
        self.weights = layout.adopt(module)
        self.weights.grad = self.gradient = torch.zeros_like(self.weights)
        super().__init__([self.weights], {})
        self.slots = list(layout.views(self.gradient).values())
        hidden = {name: layout.weights[name] for name in layout.hidden}
        kinds = [(weight.shape, weight.stride(-1), name in layout.boosted) for name, weight in hidden.items()]
        self.stacks = [Stack(*kind, len(list(run))) for kind, run in groupby(kinds)]
        whitening = settings.whitening if isinstance(settings, schema.Muon) else 0
        self.whitener = whitener(whitening).to(self.weights.device, dtype) if whitening else None
        self.hidden = layout.size(layout.hidden)
        self.matrices = layout.size([name for name, weight in layout.weights.items() if weight.ndim > 1])
        self.momentum = self.weights.new_zeros(self.hidden)
        self.mean, self.square = (torch.zeros_like(self.weights[self.hidden :]) for _ in range(2))
        self.steps = self.weights.new_zeros((), dtype=torch.float64)

    def collect(self) -> None:
        """Moves each weight's gradient into the flat one."""
        weights = self.layout.weights.values()
        torch._foreach_copy_(self.slots, [torch.zeros_like(w) if w.grad is None else w.grad for w in weights])
        for weight in weights:
            weight.grad = None

    def update(self, lr: Tensor) -> Tensor:
        """Returns the gradient's norm before clipping. If that is not finite, nothing changes."""
        settings, gradient = self.settings, self.gradient
        norm = _norm(gradient)
        go = norm.isfinite().float()
        if settings.clip:
            gradient.div_((norm / settings.clip).clamp_min(1))
        gradient.nan_to_num_(0.0, 0.0, 0.0).mul_(go)
        if settings.weight_decay:
            self.weights[: self.matrices].mul_(1 - go * lr * settings.weight_decay)
        if isinstance(settings, schema.Muon) and self.hidden:
            self._muon(gradient[: self.hidden], go * lr, (1 - settings.momentum) * go, settings)
            lr = lr * settings.boost
        self._adam(gradient[self.hidden :], lr, go)
        return norm

    def _muon(self, gradient: Tensor, lr: Tensor, rate: Tensor, settings: schema.Muon) -> None:
        gradient.lerp_(self.momentum.lerp_(gradient, rate), settings.momentum)
        parts, updates = gradient.split([stack.height * stack.shape.numel() for stack in self.stacks]), []
        for part, stack in zip(parts, self.stacks, strict=True):
            part = part.to(self.dtype)
            if self.whitener is not None and stack.shape[2:] == (3, 3):
                part = self.whitener @ part.view(-1, 9, stack.tap_stride)
            matrices = part.view(stack.height, stack.shape[0], -1)
            # This scale gives the update the size of AdamW's, so that one learning rate serves both.
            scale = 0.2 * max(matrices.shape[1:]) ** 0.5 * (settings.boost if stack.boosted else 1)
            updates.append(orthogonalise(matrices).float().mul_(scale).flatten())
        self.weights[: self.hidden].addcmul_(torch.cat(updates), -lr)

    def _adam(self, gradient: Tensor, lr: Tensor, go: Tensor) -> None:
        """The gradient's buffer is its scratch space."""
        first, second = self.settings.betas
        steps = self.steps.add_(go).clamp_min(1)
        self.mean.lerp_(gradient, (1 - first) * go)
        self.square.lerp_(gradient.square_(), (1 - second) * go)
        correction = (1 - second**steps).sqrt().float()
        spread = gradient.copy_(self.square).sqrt_().add_(EPSILON * correction)
        size = go * lr * correction / (1 - first**steps).float()
        self.weights[self.hidden :].addcmul_(spread.reciprocal_().mul_(self.mean), -size)

    def tensors(self) -> dict[str, Tensor]:
        """The live state, under the names of the weights."""
        state = {"adamw.step": self.steps} | prefixed("muon", self.layout.views(self.momentum, self.layout.hidden))
        for name, flat in (("exp_avg", self.mean), ("exp_avg_sq", self.square)):
            state |= prefixed("adamw", self.layout.views(flat, self.layout.others), f".{name}")
        return state


def _norm(flat: Tensor) -> Tensor:
    """In blocks, because a CPU's running sum over millions of numbers loses digits."""
    whole = len(flat) // 4096 * 4096
    return torch.cat([flat[:whole].view(-1, 4096).norm(dim=1), flat[whole:]]).norm()
