"""The ways in which imgflow stops on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the settings or the data. The message names the cause and the cure."""


class Diverged(ArithmeticError):
    """Training or sampling no longer gives finite numbers."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it was saved."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The nearest of the known names, or else all of them."""
    names = sorted(known)
    close = get_close_matches(wrong.lower(), names, n=1, cutoff=0.7)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """What a library's error says, without its essay."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
