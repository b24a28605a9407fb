"""Which pictures train, and which are held out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.dataset import ImageSet, shuffled
from imgflow.sources.groups import hold_out

SMALL_SET = 10_000
FOR_LOSS, FOR_KID = (0.02, 512), (0.1, 1000)  # the share that is held out, and the most
HOLD_OUT_FROM = 10


class Rows(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray
    select: bool  # whether KID against the held-out pictures chooses best/


def all_rows(images: ImageSet) -> Rows:
    return Rows(np.arange(images.audit.train), np.arange(0), False)


def hold_out_rows(
    train: int, total: int, groups: Callable[[], np.ndarray], share: float, most: int, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows after `train` if there are enough, and otherwise whole groups of the training split."""
    if total - train >= least or train < HOLD_OUT_FROM:
        return np.arange(train), np.arange(train, total)
    numbers = groups()[:train]
    held = hold_out(numbers, shuffled(numbers.max() + 1), min(most, max(least, int(share * train))))
    return np.flatnonzero(~held), np.flatnonzero(held)


def split_rows(images: ImageSet, select: str) -> Rows:
    """Holds out some training pictures if the source has no validation split. `select` is `eval.select`."""
    train = images.audit.train
    kid = select == "kid" or (select == "auto" and train < SMALL_SET)

    def groups() -> np.ndarray:
        return images.groups if images.data.group_duplicates else np.arange(train)

    rows = hold_out_rows(train, len(images.pixels), groups, *(FOR_KID if kid else FOR_LOSS), 2 if kid else 1)
    if select == "kid" and len(rows[1]) < 2:
        raise UserError(
            f"eval.select=kid holds pictures out, so it needs {HOLD_OUT_FROM} or more that are not duplicates of each "
            "other. Add pictures, or set eval.select=distance."
        )
    return Rows(*rows, select=kid and len(rows[1]) >= 2)
