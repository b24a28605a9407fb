"""Messages and progress bars. They go to standard error, from the first process only."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

LINE_SECONDS = 30
_quiet = ContextVar("quiet", default=False)


def _silent() -> bool:
    return _quiet.get() or os.environ.get("RANK", "0") != "0"


@contextmanager
def quiet() -> Iterator[None]:
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def say(message: str) -> None:
    if not _silent():
        tqdm.write(message, file=sys.stderr)


def size_of(count: float) -> str:
    """Of bytes."""
    return tqdm.format_sizeof(count, "B")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Bar(tqdm):
    """It shows only on a terminal and for work that takes a while, and leaves no line behind."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"leave": False, "delay": 0.5, "disable": _silent() or None})


class Progress:
    """A bar with the time left on a terminal, and a line now and then in a log file."""

    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self.label, self.total, self.unit = label, total, unit
        self.done = self._first = done
        self.note = ""
        self._started = self._said = time.monotonic()
        self._bar = Bar(desc=label, total=total, unit=unit, initial=done)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def advance(self, count: int = 1) -> None:
        self.done += count
        if not self._bar.disable:
            self._bar.total = self.total
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(count)
        elif (now := time.monotonic()) - self._said > LINE_SECONDS and self.done > self._first:
            self._said = now
            line = f"{self.label}: {self.unit} {self.done:,}"
            if self.total:
                left = (self.total - self.done) * (now - self._started) / (self.done - self._first)
                line += f" of {self.total:,}, {tqdm.format_interval(left)} left"
            say(f"{line}, {self.note}" if self.note else line)
