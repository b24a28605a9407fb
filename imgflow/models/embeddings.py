"""How times, step sizes and conditions enter the networks."""

import torch
from torch import Tensor, nn

from imgflow.models.conditions import Size

WAVES = 16


def waves(value: Tensor, fastest: float) -> Tensor:
    """Sines and cosines of numbers in 0..1, at frequencies from 1 to `fastest`: (B,) to (B, 2 * WAVES)."""
    frequencies = fastest ** torch.linspace(0, 1, WAVES, device=value.device, dtype=value.dtype)
    angles = value[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 1)


class StepEmbedding(nn.Module):
    """Zero at the start and at `d = 0`, so that a trained network can gain or lose it and keep its field."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(2 * WAVES, width, bias=False), nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, d: Tensor) -> Tensor:
        # Slow waves keep MeanFlow's derivative in d small.
        return self.out(nn.functional.silu(self.hidden(waves(d, 8.0) - waves(torch.zeros_like(d), 8.0))))


def condition_embedding(size: Size, width: int) -> nn.Module:
    """It starts at zero too, and stays zero for a condition that is hidden."""
    if size.kind == "classes":
        return nn.Embedding.from_pretrained(torch.zeros(size.n + 1, width), freeze=False, padding_idx=size.n)
    is_deep = size.kind == "values"
    nn.init.zeros_((layer := nn.Linear(width if is_deep else size.n, width, bias=False)).weight)
    return nn.Sequential(nn.Linear(size.n, width, bias=False), nn.SiLU(), layer) if is_deep else layer
