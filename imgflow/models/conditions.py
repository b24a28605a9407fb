"""What a network is told beside the state and the time. A label is one condition among several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from imgflow.config.choices import Menu
from imgflow.config.values import Help
from imgflow.errors import UserError, suggest
from imgflow.models.codecs import Standardised


class Size(NamedTuple):
    """One of `n` classes, of which number `n` means none; `n` numbers; or a picture of `n` channels.

    A `vector` is embedded by a matrix, and `values` by a small network.
    """

    kind: Literal["classes", "vector", "values", "picture"]
    n: int


class Condition:
    """A subclass is a dataclass, whose fields are its `condition.*` settings."""

    preset: ClassVar[Mapping[str, Any]] = {}  # the settings that choosing it brings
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


@dataclass(frozen=True)
class Continuous(Condition):
    """Optimal transport between rows of different conditions would tie the noise to the condition in training.

    Sampling has no such tie, so the model would be biased (Cheng and Schwing 2025). The noise stays as it was drawn.
    """

    preset: ClassVar = {"coupling.name": "independent"}
    dropout: Annotated[float, Help("share of samples that train without it, for guidance", least=0, most=0.9)] = 0.1


@dataclass(frozen=True, kw_only=True)
class Values(Continuous):
    """The settings of `condition=values`."""

    columns: Annotated[tuple[str, ...], Help("Name the columns of numbers to condition on, as in [a,b].")]

    def __post_init__(self) -> None:
        if not self.columns or len(set(self.columns)) < len(self.columns):
            raise ValueError("columns must name one column or more, each once")


@dataclass(frozen=True)
class Numbers(Condition):
    """Standardised, and followed by a 1, so that hidden values differ from average ones."""

    scale: Standardised
    dropout: float = 0.0
    table: Tensor | None = field(default=None, compare=False)  # N x columns, of the data's rows, in their own units

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", Size("values", len(self.scale.mean) + 1))

    def for_training(self, x: Tensor, rows: Tensor) -> Tensor:
        assert self.table is not None
        return self.encode(self.table[rows])

    def for_sampling(self, rows: range, given: Tensor) -> Tensor:
        """`given` has a row for each sample."""
        return self.encode(given[rows.start : rows.stop])

    def encode(self, values: Tensor) -> Tensor:
        return torch.nn.functional.pad(self.scale.encode(values), (0, 1), value=1.0)

    def pairing_classes(self, value: Tensor) -> Tensor:
        """Rows with equal values."""
        return (value[:, None] == value).all(2).byte().argmax(1)


UNCONDITIONAL = Menu({"none": Condition})
