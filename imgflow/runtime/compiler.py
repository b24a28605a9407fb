"""`torch.compile`, with the plain function to fall back on."""

from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import torch

from imgflow.errors import UserError, first_line
from imgflow.runtime.console import say

P = ParamSpec("P")
T = TypeVar("T")
COMPILING_DEVICES = ("cuda",)  # on a CPU it takes minutes, and gains nothing
MAX_VARIANTS = 64  # of one function: sizes of micro batches, and runs that share a process


class Compiler:
    """`setting` is auto, true or false. Where compiling fails, `auto` says why, once, and `true` refuses."""

    def __init__(self, setting: str, device: torch.device) -> None:
        self.required = setting == "true"
        self.on = self.required or (setting == "auto" and device.type in COMPILING_DEVICES)
        self._compiled = cache(torch.compile)
        if self.on:  # so that a missing tool shows before any long work
            self(lambda x: x.sin() + 1)(torch.ones(8, device=device))

    def __call__(self, function: Callable[P, T], static: bool = True) -> Callable[P, T]:
        def compiled(*arguments: P.args, **options: P.kwargs) -> T:
            if not self.on:
                return function(*arguments, **options)
            try:
                with (
                    torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS),
                    # Otherwise the backward pass is compiled later, where nothing can fall back.
                    torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
                ):
                    return self._compiled(function, dynamic=False if static else None)(*arguments, **options)
            except Exception as error:
                self._give_up(error)
                return function(*arguments, **options)

        return compiled

    def _give_up(self, error: Any) -> None:
        # torch.compile refuses an unsupported Python with a plain RuntimeError.
        if not isinstance(error, torch._dynamo.exc.TorchDynamoException) and "torch.compile" not in str(error):
            raise error
        reason = first_line(getattr(error, "inner_exception", error))
        if self.required:
            raise UserError(f"torch.compile failed ({reason}). Mend that, or set train.compile=false.") from error
        say(f"Going on without torch.compile, which is slower: {reason}")
        self.on = False
