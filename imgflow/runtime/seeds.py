"""Randomness as a function of the seed and a position, never of what was drawn before."""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def derive(seed: int, purpose: str, index: int = 0) -> int:
    """Consecutive in `index`, because a CPU generator keeps only 32 bits, and hashes of that size would collide."""
    return (_stream(seed, purpose) + index) % 2**32


@lru_cache(maxsize=64)
def _stream(seed: int, purpose: str) -> int:
    return int(np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1)[0])


def seeded(seed: int, purpose: str, index: int = 0, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, purpose, index))


def reseed_dropout(seed: int, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@lru_cache(maxsize=4)
def shuffled(size: int, seed: int, epoch: int) -> Tensor:
    return torch.randperm(size, generator=seeded(seed, "order", epoch))


def epoch_indices(size: int, seed: int, start: int, count: int) -> Tensor:
    """Positions `start` to `start + count` of an endless series of shuffled epochs."""
    epochs = range(start // size, (start + count - 1) // size + 1)
    return torch.cat([shuffled(size, seed, e)[max(start - e * size, 0) : start + count - e * size] for e in epochs])


def in_blocks(seed: int, rows: range, block: int, draw: Callable[[int, torch.Generator], Tensor]) -> Tensor:
    """Rows of an endless series that is drawn `block` at a time, so that row `i` depends only on the seed and `i`."""
    first = rows.start // block
    blocks = [draw(block, seeded(seed, "sample", i)) for i in range(first, max(rows.stop - 1, rows.start) // block + 1)]
    return torch.cat(blocks)[rows.start - first * block :][: len(rows)]


def sample_noise(seed: int, rows: range, shape: Sequence[int]) -> Tensor:
    """It is drawn on the host, so that a seed means the same on any device."""
    return in_blocks(seed, rows, 1, lambda n, generator: torch.randn(n, *shape, generator=generator))
