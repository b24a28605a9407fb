"""What a user asks of `sample`, from the command line or from Python."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.config.values import Help


@dataclass(frozen=True)
class Edit:
    strength: Annotated[float | None, Help("", least=0, most=1)] = None
    between: Annotated[int | None, Help("", least=2)] = None
    fit: bool | None = None


class SampleOptions(NamedTuple):
    n: int | None
    seed: int
    label: Any
    input: Any
    mask: Any
    edit: Edit
    noise: Tensor | None = None

    @property
    def edits(self) -> bool:
        return self.mask is not None or self.edit.strength is not None or self.edit.between is not None


class Outputs(NamedTuple):
    """What `sample` will make, once its options and all its inputs are checked."""

    names: Sequence[str]  # of each output, without a suffix
    make: Callable[[range, Sampling], Iterator[Tensor]]  # some of the outputs in batches, on the host, as data
    sizes: int = 1  # how many different ones the outputs have
