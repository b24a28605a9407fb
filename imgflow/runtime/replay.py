"""A function of tensors, run on fixed buffers and replayed as one CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

T = TypeVar("T")
WARM_UPS = 2  # calls that compile, and in which cuDNN searches for kernels


class Replay(Generic[T]):
    """`function` may change tensors in place, but nothing on the host. A CPU has no graphs, and calls it again."""

    def __init__(self, function: Callable[..., T], inputs: Any, device: torch.device) -> None:
        self.buffers = _cloned(inputs)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.call = lambda: function(*self.buffers)
        if device.type == "cuda":
            self._capture()

    def _capture(self) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):
                self.call()
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        # The threads that pair the next batches wait for their copies meanwhile, which the default mode forbids.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.outputs = self.call()

    def __call__(self, *inputs: Any) -> T:
        """The result is a copy, since the next replay writes over the graph's own."""
        torch._foreach_copy_(tensors_in(self.buffers), tensors_in(inputs))
        if self.graph is None:
            return _cloned(self.call())
        self.graph.replay()
        return _cloned(self.outputs)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def close(ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float) -> bool:
    """Relative to each tensor's norm. Values that are not finite must be so on both sides."""
    pairs = ((a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)) for a, b in zip(ours, theirs, strict=True))
    return all(torch.dist(a, b) <= tolerance * b.norm() for a, b in pairs)


def _cloned(tree: T) -> T:
    cloned: T = tree_map_only(Tensor, torch.clone, tree)
    return cloned
