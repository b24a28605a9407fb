"""SIGTERM and Ctrl-C: noted while a step or a save is under way, and obeyed once the run is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from imgflow.errors import Interrupted


class StopRequest:
    def __init__(self) -> None:
        self.made = self._at_once = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.made = True
        if self._at_once:
            self._at_once = False
            raise Interrupted

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that follows a checkpoint, and so can be dropped."""
        self._at_once = True
        try:
            if self.made:
                raise Interrupted
            yield
        except RuntimeError as error:
            # A process that stopped first breaks the connection on which this one was waiting.
            if self.made:
                raise Interrupted from error
            raise
        finally:
            self._at_once = False
