"""The processes of one job. They confer on the host, so that agreeing never waits for a GPU."""

import math
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import nn

from imgflow.errors import Diverged, UserError, first_line
from imgflow.runtime.hardware import default_device

T = TypeVar("T")
BRIDGES = ("docker", "br-", "virbr", "veth", "cni", "flannel")  # they lead to containers, not to other machines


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
    return Ranks(torch.device(device) if device else default_device())


@cache
def launched() -> Ranks:
    """The processes that `accelerate launch` started, or this one alone."""
    expected, device = int(os.environ.get("WORLD_SIZE", "1")), default_device()
    if expected == 1:
        return Ranks(device)
    from accelerate import Accelerator, DistributedDataParallelKwargs

    several_machines = expected > int(os.environ.get("LOCAL_WORLD_SIZE", expected))
    if interface := interface_to(os.environ.get("MASTER_ADDR", "localhost") if several_machines else "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
    try:
        # Precision and compilation are the config's. Without `cpu`, processes with no GPU would each train alone.
        accelerator = Accelerator(
            cpu=device.type == "cpu", mixed_precision="no", dynamo_backend="no", kwargs_handlers=[ddp]
        )
        if accelerator.num_processes != expected:
            raise RuntimeError("each took itself to be alone")
        # A dead process breaks its connections at once, so the timeout only has to outlast honest work.
        group = dist.new_group(backend="gloo", timeout=timedelta(days=1))
    except RuntimeError as error:
        raise UserError(
            f"The {expected} processes did not find each other ({first_line(error)}). Start them with `accelerate "
            "launch --multi_gpu`. On several machines, set GLOO_SOCKET_IFNAME on each to the network interface that "
            f"joins them; it is {os.environ.get('GLOO_SOCKET_IFNAME')} here."
        ) from error
    return Ranks(accelerator.device, accelerator.process_index, expected, accelerator, group)


def interface_to(host: str) -> str | None:
    """The network interface that leads to the first machine.

    Gloo would take the address of this machine's own name, which Debian and Ubuntu set to 127.0.1.1. The first
    machine, if it is named so, meets that address here too, and takes its first real interface instead.
    """
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # this only looks up the route, and sends nothing
        local, state = probe.getsockname()[0], psutil.net_if_stats()
        listed = psutil.net_if_addrs().items()
        addresses = {a.address: name for name, own in listed for a in own if a.family == socket.AF_INET}
        if local.startswith("127.") and not host.startswith(("127.", "localhost")):
            real = (name for address, name in addresses.items() if not address.startswith("127."))
            return next(
                (name for name in real if name in state and state[name].isup and not name.startswith(BRIDGES)), None
            )
        return addresses.get(local)
    return None


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
