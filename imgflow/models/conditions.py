"""What a network is told beside the state and the time. A label is one condition among several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from imgflow.config.choices import Menu
from imgflow.errors import UserError, suggest


class Size(NamedTuple):
    """One of `n` classes, of which number `n` means none, or a vector of `n` numbers."""

    kind: Literal["classes", "vector"]
    n: int


class Condition:
    """A subclass is a dataclass, whose fields are its `condition.*` settings."""

    size: Size
    dropout: float = 0.0  # the share of training samples from which it is hidden, for guidance

    def for_training(self, x: Tensor, rows: Tensor) -> Tensor:
        """Derives it from the clean samples `x`, or loads it for those `rows` of the data."""
        raise NotImplementedError

    def for_sampling(self, rows: range, given: Any) -> Tensor:
        """For samples number `rows`, from what the user gave as `input=`, which may be None."""
        raise NotImplementedError

    def hidden(self, value: Tensor) -> Tensor:
        return torch.zeros_like(value)

    def pairing_classes(self, value: Tensor) -> Tensor | None:
        """Noise is paired only within a class. With None it stays as it was drawn, which is never biased."""
        return None


@dataclass(frozen=True)
class Label(Condition):
    names: Sequence[str]
    dropout: float = 0.0
    labels: Tensor | None = None  # of each row of the data, and -1 where it has none

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", Size("classes", len(self.names)))

    def for_training(self, x: Tensor, rows: Tensor) -> Tensor:
        assert self.labels is not None
        return self.labels[rows] % (len(self.names) + 1)

    def for_sampling(self, rows: range, given: Any) -> Tensor:
        if given is None:
            return torch.arange(rows.start, rows.stop) % len(self.names)
        # A name comes first, so that classes called 1 to 5 are not shifted by one.
        numbers = {str(i): i for i in range(len(self.names))} | {name: i for i, name in enumerate(self.names)}
        if str(given) not in numbers:
            raise UserError(f"label={given} is not a class of this model. {suggest(str(given), self.names)}")
        return torch.full((len(rows),), numbers[str(given)])

    def hidden(self, value: Tensor) -> Tensor:
        return torch.full_like(value, len(self.names))

    def pairing_classes(self, value: Tensor) -> Tensor:
        return value


UNCONDITIONAL = Menu({"none": Condition})
