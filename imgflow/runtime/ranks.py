"""The processes of one job. They confer on the host, so that agreeing never waits for a GPU."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from imgflow.errors import Diverged, UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1
    accelerator: Any = None
    group: Any = None

    @property
    def main(self) -> bool:
        return self.index == 0

    def share(self, n: int) -> range:
        """This process's part of `range(n)`. Nothing is padded or repeated, and the first part is never empty."""
        return range(math.ceil(n * self.index / self.count), math.ceil(n * (self.index + 1) / self.count))

    def any(self, flags: Sequence[bool]) -> list[bool]:
        """Each flag, if any process raises it."""
        if self.count == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)
        return [vote > 0 for vote in votes.tolist()]

    def gather(self, item: T) -> list[T]:
        """Every process's item, in order, on the main process. The others get an empty list."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count if self.main else []
        dist.gather_object(item, items or None, group=self.group)
        return items

    def on_main(self, work: Callable[[], T]) -> T:
        """Runs `work` on the main process. All get its result, or its refusal."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.main:
            try:
                outcome[0] = work()
            except (UserError, Diverged, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, group=self.group)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def distribute(self, module: nn.Module) -> nn.Module:
        return self.accelerator.prepare_model(module) if self.count > 1 else module

    def accumulating(self, module: nn.Module, more: bool) -> AbstractContextManager[Any]:
        """Holds back the exchange of gradients while `more` micro batches follow."""
        return self.accelerator.no_sync(module) if more and self.count > 1 else nullcontext()


def alone(device: str | torch.device | None = None) -> Ranks:
    return Ranks(torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")))


@cache
def launched() -> Ranks:
    """The processes that `accelerate launch` started, or this one alone."""
    expected = int(os.environ.get("WORLD_SIZE", "1"))
    if expected == 1:
        return alone("cpu" if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" else None)
    from accelerate import Accelerator, DistributedDataParallelKwargs

    ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
    # Precision and compilation are the config's. Without `cpu`, processes with no GPU would each train alone.
    accelerator = Accelerator(
        cpu=not torch.cuda.is_available(), mixed_precision="no", dynamo_backend="no", kwargs_handlers=[ddp]
    )
    if accelerator.num_processes != expected:
        raise UserError(
            f"{expected} processes were launched, but they did not find each other. Start them with "
            "`accelerate launch --multi_gpu --num_processes N -m imgflow ...`."
        )
    # A dead process breaks its connections at once, so the timeout only has to outlast honest work.
    group = dist.new_group(backend="gloo", timeout=timedelta(days=1))
    return Ranks(accelerator.device, accelerator.process_index, expected, accelerator, group)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
