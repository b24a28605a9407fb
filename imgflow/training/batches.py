"""The global batch is a function of the seed and the step. A process draws all of it, and loads only its part."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.flow.couplings import pairing_cost
from imgflow.flow.path import Draw
from imgflow.flow.timing import WEIGHTINGS, Timing
from imgflow.runtime.compiler import Compiler
from imgflow.runtime.hardware import download, upload
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import derive, seeded
from imgflow.training.task import Examples, Request, Task

Pairings = dict[int, Tensor]  # by batch number; runs with the same data, seed and coupling can share them


class MicroBatch(NamedTuple):
    examples: Examples
    draw: Draw
    start: (
        int  # of its first row in the global batch, less whole periods of the objective, so that few variants compile
    )


@dataclass(frozen=True)
class _Drawn:
    examples: Examples
    generator: torch.Generator
    order: Future[Tensor] | Tensor | None


def check_divisible(batch_size: int, processes: int) -> None:
    if batch_size % processes:
        below = batch_size // processes * processes
        sizes = " or ".join(str(size) for size in (below, below + processes) if size)
        raise UserError(f"train.batch_size={batch_size} can't be split over {processes} processes. Use {sizes}.")


class Batches:
    """Micro batches of at most `micro_batch`. Threads solve the pairings of the next `ahead` batches meanwhile."""

    def __init__(
        self,
        task: Task,
        config: Config,
        ranks: Ranks,
        purpose: str,
        micro_batch: int | None = None,
        ahead: int = 0,
        shared: Pairings | None = None,
        compiler: Compiler | None = None,
    ) -> None:
        self.task, self.purpose, self.device, self.shared = task, purpose, ranks.device, shared
        self.compiler = compiler or Compiler("false", ranks.device)
        self.seed, self.size = config.general.seed, config.train.batch_size
        self.objective, self.coupling = config.objective.build(), config.coupling.build()
        self.timing = Timing(config.times.build(), config.schedule.build(), WEIGHTINGS[config.general.weighting])
        self.mine = ranks.share(self.size)
        self.micro = micro_batch or len(self.mine)
        self.group = (self.coupling.group or self.size) if self.coupling.pairs else 1
        first, last = self.mine.start // self.group, math.ceil(self.mine.stop / self.group)
        self.span = range(first * self.group, min(last * self.group, self.size))  # the groups that are touched
        self.ahead = ahead if self.coupling.pairs else 0
        self._drawn: dict[int, _Drawn] = {}
        self._solvers = ThreadPoolExecutor(max(1, self.ahead))

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *_: object) -> None:
        self._solvers.shutdown(cancel_futures=True)

    def __call__(self, index: int, progress: float = 1.0) -> list[MicroBatch]:
        for upcoming in range(index, index + min(self.ahead, len(self._drawn) + 1) + 1):
            if upcoming not in self._drawn:
                self._drawn[upcoming] = self._draw(upcoming)
        drawn = self._drawn.pop(index)
        examples = drawn.examples
        if drawn.order is not None:
            order = drawn.order.result() if isinstance(drawn.order, Future) else drawn.order
            if self.shared is not None:
                self.shared[index] = order
            examples = examples._replace(noise=examples.noise[upload(order, self.device)])
        shape = (self.size, *examples.noise.shape[1:])
        timing = replace(self.timing, times=self.timing.times.for_size(math.prod(shape[1:])), progress=progress)
        draw = self.objective.draw(shape, timing, drawn.generator)
        parts = [range(start, min(start + self.micro, self.mine.stop)) for start in self.mine[:: self.micro]]
        return [
            MicroBatch(
                examples.rows(_slice(part, self.span.start)),
                draw.rows(_slice(part)),
                part.start % self.objective.period,
            )
            for part in parts
        ]

    def _draw(self, index: int) -> _Drawn:
        generator = seeded(self.seed, self.purpose, index, self.device)
        held_out = self.purpose == "validation"
        examples = self.task.examples(
            Request(index, self.size, _slice(self.span), self.seed, generator, held_out, self.compiler)
        )
        if not self.coupling.pairs:
            return _Drawn(examples, generator, None)
        if self.shared and index in self.shared:
            return _Drawn(examples, generator, self.shared[index])
        groups = zip(examples.data.split(self.group), examples.noise.split(self.group), strict=True)
        costs = [download(pairing_cost(*group)) for group in groups]
        classes = None if examples.classes is None else download(examples.classes)
        return _Drawn(examples, generator, self._solvers.submit(self._pair, index, costs, classes))

    def _pair(self, index: int, costs: list[Callable[[], Tensor]], classes: Callable[[], Tensor] | None) -> Tensor:
        orders = []
        for start, cost in zip(self.span[:: self.group], costs, strict=True):
            offset = start - self.span.start
            rng = np.random.default_rng([derive(self.seed, self.purpose, index), start])
            try:
                order = self.coupling.order(cost(), classes()[offset:][: self.group] if classes else None, rng)
            except ArithmeticError as error:
                raise UserError(f"coupling: {error}.") from error
            orders.append(order + offset)
        return torch.cat(orders).int()


def _slice(rows: range, origin: int = 0) -> slice:
    return slice(rows.start - origin, rows.stop - origin)
