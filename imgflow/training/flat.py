"""A module's trained weights as views of one buffer, so that an update of all of them is one operation."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from imgflow.errors import UserError


class Layout:
    """The `hidden` matrices come first, with those of equal shape together; then other matrices; then vectors."""

    def __init__(self, module: nn.Module, hidden: Collection[nn.Parameter]) -> None:
        ids = set(map(id, hidden))
        weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        if not weights or any(weight.dtype != torch.float32 for weight in weights.values()):
            raise UserError("The network needs weights to train, and all of them must be float32.")

        def place(name: str) -> tuple[bool, bool, bool, torch.Size]:
            weight = weights[name]  # one whose size would leave the next ones unaligned goes last
            return id(weight) not in ids, weight.ndim < 2, weight.numel() % 4 > 0, weight.shape

        self.weights = {name: weights[name] for name in sorted(weights, key=place)}
        self.hidden = [name for name, weight in self.weights.items() if id(weight) in ids]
        self.others = list(self.weights)[len(self.hidden) :]

    def size(self, names: Collection[str]) -> int:
        return sum(self.weights[name].numel() for name in names)

    def views(self, flat: Tensor, names: Collection[str] | None = None) -> dict[str, Tensor]:
        """Each with the shape and the memory order of its weight."""
        like = {name: self.weights[name] for name in (self.weights if names is None else names)}
        parts = flat.split([weight.numel() for weight in like.values()])
        orders = (torch.empty_like(weight, device="meta").stride() for weight in like.values())
        return {name: part.as_strided(like[name].shape, s) for name, part, s in zip(like, parts, orders, strict=True)}

    def adopt(self, module: nn.Module) -> Tensor:
        """Moves the weights of the module, or of a copy of it, into a new buffer."""
        flat = next(iter(self.weights.values())).new_empty(self.size(self.weights))
        for name, view in self.views(flat).items():
            weight = module.get_parameter(name)
            weight.data = view.copy_(weight.detach())
        return flat


def prefixed(prefix: str, tensors: Mapping[str, Tensor], suffix: str = "") -> dict[str, Tensor]:
    return {f"{prefix}.{name}{suffix}": tensor for name, tensor in tensors.items()}
