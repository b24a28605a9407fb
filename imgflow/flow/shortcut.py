"""Shortcut models (Frans et al. 2025): one step of size `2d` learns what two steps of size `d` do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Generator, Tensor

from imgflow.flow.model import Call, Model
from imgflow.flow.objective import Objective
from imgflow.flow.path import Batch, Draw, per_sample
from imgflow.flow.timing import Timing, unit


@dataclass(frozen=True)
class Shortcut(Objective):
    """`s(x, t, 2d) = (s(x, t, d) + s(x', t - d, d)) / 2` on a `share` of the rows, and flow matching on the rest.

    The `levels` step sizes are 1, 1/2, 1/4 and so on; the smallest is taught by `d = 0`. `continuous` is Algorithm 1
    of the text paper instead: any step that fits, and both losses on every row.
    """

    uses_schedule, min_batch = False, 2

    share: float = 0.125
    levels: int = 7
    teacher: Literal["ema", "online"] = "ema"
    continuous: bool = False
    consistency: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.share <= 0.5 or abs(self.period * self.share - 1) > 0.02:
            raise ValueError("share must be 1/2, 1/3, 1/4 or so on, written as a decimal")
        if not 1 <= self.levels <= 16 or self.consistency <= 0:
            raise ValueError("levels must lie between 1 and 16, and consistency must be above 0")

    @property
    def period(self) -> int:
        """Every `period`-th row is taught, so that each process and micro batch has its part of them."""
        return round(1 / self.share)

    @property
    def min_step(self) -> float:
        return 0.0 if self.continuous else 0.5 ** (self.levels - 1)

    @property
    def preset(self) -> dict[str, Any]:
        return super().preset | {"sample.grid": "dyadic"}

    def draw(self, shape: Sequence[int], timing: Timing, generator: Generator) -> Draw:
        t = timing.times(shape[0], generator)
        if self.continuous:
            return timing.at(t, t * unit(len(t), generator))
        taught, d = slice(0, None, self.period), torch.zeros_like(t)
        n = len(t[taught])
        # The sizes take turns from a random start, so that a batch with few taught rows meets them all too.
        first = torch.randint(self.levels, (1,), generator=generator, device=t.device)
        d[taught] = step = 0.5 ** ((first + torch.arange(n, device=t.device)) % self.levels)
        t[taught] = (torch.floor(unit(n, generator) / step) + 1) * step
        return timing.at(t, d)

    def loss(self, model: Model, batch: Batch, teacher: Model) -> Tensor:
        teacher = teacher if self.teacher == "ema" else model
        call = model.call(batch.x, batch.t, batch.d)
        if self.continuous:
            loss = model.flow_error(model.call(call.x, batch.t), batch) + self._taught(model, call, teacher)
        else:
            loss = model.flow_error(call, batch).clone()
            rows = slice(-batch.start % self.period, None, self.period)
            if len(loss[rows]):
                loss[rows] = self._taught(model.rows(rows), call.rows(rows), teacher.rows(rows))
        return batch.weight.square() * loss

    def _taught(self, model: Model, call: Call, teacher: Model) -> Tensor:
        with torch.no_grad():
            x, half = call.x.detach(), call.d / 2
            first = teacher.call(x, call.t, half)
            second = teacher.call(x - per_sample(half, x) * teacher.velocity(first), call.t - half, half)
        return self.consistency * model.shortcut_error(call, teacher, first, second)
