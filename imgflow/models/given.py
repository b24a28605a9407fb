"""Rows that a user hands to a model: a table's path, a data frame, an array or a tensor."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imgflow.errors import UserError, first_line
from imgflow.sources.layout import some
from imgflow.sources.numbers import array_table, read_numbers


def read_given(key: str, given: Any, columns: Sequence[str]) -> Tensor:
    """A file or a data frame gives its columns by name, and an array by position."""
    if isinstance(given, str | os.PathLike):
        return torch.from_numpy(read_numbers(Path(given).expanduser(), columns, by_position=True).values)
    try:
        if hasattr(given, "to_records"):
            given = given.to_records(index=False)
        array = np.atleast_1d(given.detach().cpu().double().numpy() if isinstance(given, Tensor) else given)
    except ValueError as error:
        raise UserError(f"{key} is not a table of numbers ({first_line(error)}).") from None
    if array.dtype.names:
        return torch.from_numpy(array_table(key, array, columns).values)
    array = array[None] if array.shape == (len(columns),) else array
    if (values := array_table(key, array).values).shape[1] != len(columns):
        raise UserError(f"{key} must be N x {len(columns)} ({some(columns)}), and has the shape {array.shape}.")
    return torch.from_numpy(values)
