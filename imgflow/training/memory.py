"""How many samples a process holds at once."""

import math

import torch

from imgflow.config.resolve import Config
from imgflow.runtime.ranks import Ranks
from imgflow.training.batches import Batches
from imgflow.training.learner import Loss
from imgflow.training.task import Request, Task

CPU_VALUES = 16 * 3 * 32 * 32  # a CPU loses speed with more, and gives no error before it is out of memory
HEADROOM = 0.15  # of a GPU's memory, for the optimizer's scratch, evaluation and fragmentation


def choose_micro_batch(loss: Loss, task: Task, config: Config, ranks: Ranks, compiled: bool) -> int:
    """Where a share is split, compiled parts hold whole periods of the objective, so that they all look alike."""
    most, period = _most_at_once(loss, task, config, ranks), loss.objective.period
    is_split = most < len(ranks.share(config.train.batch_size))
    return most - most % period if compiled and is_split and most > period else most


def _most_at_once(loss: Loss, task: Task, config: Config, ranks: Ranks) -> int:
    share, wanted = len(ranks.share(config.train.batch_size)), config.train.micro_batch
    if wanted != "auto":
        return min(share, wanted or share)
    if ranks.device.type == "cpu":
        values = task.examples(Request(0, 1, slice(None), 0, torch.Generator(), held_out=False)).noise.numel()
        return math.ceil(share / math.ceil(share * values / CPU_VALUES))
    reserve = int(HEADROOM * torch.cuda.mem_get_info(ranks.device)[1])
    return largest_micro_batch(loss, task, config, ranks, reserve)


def largest_micro_batch(loss: Loss, task: Task, config: Config, ranks: Ranks, reserve: int) -> int:
    """Halves the share until a gradient can be taken with `reserve` bytes to spare. No weight or gradient changes."""
    micro_batch, weights = len(ranks.share(config.train.batch_size)), [w for w in loss.parameters() if w.requires_grad]
    while micro_batch > 1:
        try:
            _spare = torch.empty(reserve, dtype=torch.uint8, device=ranks.device)
            with Batches(task, config, ranks, "memory", micro_batch) as batches:
                torch.autograd.grad(loss(batches(0)[0]).total.sum(), weights, allow_unused=True)
            break
        except torch.OutOfMemoryError:
            micro_batch, _spare = math.ceil(micro_batch / 2), torch.empty(0)
    return micro_batch
