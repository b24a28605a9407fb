"""AdamW and Muon. Clipping, and skipping a step that is not finite, are decided on the device."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from imgflow.config import schema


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


class Muon:
    """Unlike torch's, it takes kernels, stacks weights of equal shape, and runs in fp32 where bf16 is emulated."""

    def __init__(self, weights: Iterable[nn.Parameter], settings: schema.Muon, dtype: torch.dtype) -> None:
        self.settings, self.dtype = settings, dtype
        stacks: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for weight in weights:
            stacks[weight.shape].append(weight)
        self.stacks = list(stacks.values())
        self.momenta = [stack[0].new_zeros(len(stack), *_matrix(stack[0]).shape) for stack in self.stacks]

    def step(self, lr: float, divisor: Tensor, finite: Tensor) -> None:
        beta, go = self.settings.momentum, finite.float()
        for stack, momentum in zip(self.stacks, self.momenta, strict=True):
            grads = torch.stack([_matrix(torch.zeros_like(w) if w.grad is None else w.grad) for w in stack])
            grads.div_(divisor).nan_to_num_(0.0, 0.0, 0.0)
            momentum.lerp_(grads, (1 - beta) * go)
            updates = orthogonalise(grads.lerp_(momentum, beta).to(self.dtype)).float()
            # This scale gives the update the size of AdamW's, so that one learning rate serves both.
            updates = updates * (go * (lr * 0.2 * max(momentum.shape[1:]) ** 0.5))
            weights = [weight.movedim(1, -1) for weight in stack]
            if self.settings.weight_decay:
                torch._foreach_mul_(weights, 1 - go * (lr * self.settings.weight_decay))
            torch._foreach_sub_(weights, updates.reshape(-1, *weights[0].shape).unbind())


def _matrix(weight: Tensor) -> Tensor:
    """A row for each output. It is a view of a channels-last kernel."""
    return weight.movedim(1, -1).flatten(1)


class Optimizer:
    def __init__(
        self, module: nn.Module, hidden: Sequence[nn.Parameter], settings: schema.AdamW, dtype: torch.dtype
    ) -> None:
        self.clip = settings.clip
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        self.muon, rest = None, self.weights
        if isinstance(settings, schema.Muon):
            matrices = {id(weight) for weight in hidden}
            self.muon = Muon((weight for weight in rest if id(weight) in matrices), settings, dtype)
            rest = [weight for weight in rest if id(weight) not in matrices]
        groups = [
            {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(groups, settings.lr, (settings.betas[0], settings.betas[1]), fused=True)
        # The state exists from the start, so that a checkpoint is copied into tensors of the right layout.
        for weight in rest:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.adamw.state[weight] = {"step": weight.new_zeros(()), **moments}

    @torch.no_grad()
    def step(self, lr: float, loss_scale: Tensor | float = 1.0) -> Tensor:
        """Returns the gradient's norm before clipping. If that is not finite, nothing changes."""
        grads = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(grads, foreach=True) / loss_scale
        finite = norm.isfinite()
        divisor = loss_scale * ((norm / self.clip).clamp_min(1) if self.clip else torch.ones_like(norm))
        if self.muon:
            self.muon.step(lr, divisor, finite)
        for group in self.adamw.param_groups:
            group["lr"] = lr
        # The fused kernel reads these two, as it does for a GradScaler.
        vars(self.adamw).update(grad_scale=divisor, found_inf=(~finite).float())
        self.adamw.step()
        for weight in self.weights:
            weight.grad = None
        return norm

    def state(self, names: dict[int, str]) -> dict[str, Tensor]:
        """The live tensors, under the names of their weights."""
        state = {
            f"adamw.{names[id(weight)]}.{part}": tensor
            for weight, parts in self.adamw.state.items()
            for part, tensor in parts.items()
        }
        for stack, momenta in zip(self.muon.stacks, self.muon.momenta, strict=True) if self.muon else ():
            state |= {f"muon.{names[id(weight)]}": momentum for weight, momentum in zip(stack, momenta, strict=True)}
        return state
