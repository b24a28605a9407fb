"""Where a target's tokens lie. The number of slots depends on the source alone, never on the target."""

from collections.abc import Sequence
from itertools import takewhile
from typing import TypeVar

import numpy as np
from torch import Tensor

from imgflow.text.vocabulary import BLANK, END, KEEP, NO_TOKEN, UNKNOWN, Vocabulary, padded

Lengths = TypeVar("Lengths", int, np.ndarray, Tensor)
Sentences = Sequence[Sequence[int]]


class Layout:
    """The source is its symbols, then `ends` end marks, then blanks for padding."""

    ends: int

    def __init__(self, vocabulary: Vocabulary, target_symbols: int, max_length: int) -> None:
        self.vocabulary, self.target_symbols = vocabulary, target_symbols
        self.max_source = max(n for n in range(1, max_length) if self.footprint(n) <= max_length)

    @staticmethod
    def slots(length: Lengths) -> Lengths:
        """Of the target, for a source of this many tokens."""
        raise NotImplementedError

    def footprint(self, length: int) -> int:
        """What counts towards `data.max_length`."""
        raise NotImplementedError

    def longest_target(self, length: int) -> int:
        """The longest target that fits."""
        raise NotImplementedError

    def source(self, sources: Sentences, longest: int) -> np.ndarray:
        symbols = self.vocabulary.symbols(padded(sources, longest + self.ends))
        for row, source in zip(symbols, sources, strict=True):
            row[len(source) : len(source) + self.ends] = END
        return symbols

    def target(self, sources: Sentences, targets: Sentences, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """The symbol in each slot, and the slot's weight in the loss."""
        raise NotImplementedError

    def read(self, symbols: Sequence[int], source: Sequence[int]) -> list[int]:
        """The tokens that a row of symbols stands for."""
        raise NotImplementedError

    def _open_slots(self, sources: Sentences, longest: int) -> np.ndarray:
        return np.arange(self.slots(longest)) < self.slots(np.array([len(source) for source in sources]))[:, None]


class Concatenated(Layout):
    """The paper's: the target follows the source, and is its tokens, an end mark, and blanks."""

    ends = 1

    @staticmethod
    def slots(length: Lengths) -> Lengths:
        return length + length // 4 + 6

    def footprint(self, length: int) -> int:
        return length + self.ends + self.slots(length)

    def longest_target(self, length: int) -> int:
        return self.slots(length) - 1

    def target(self, sources: Sentences, targets: Sentences, longest: int) -> tuple[np.ndarray, np.ndarray]:
        symbols = self.vocabulary.symbols(padded(targets, self.slots(longest)))
        symbols[np.arange(len(targets)), [len(target) for target in targets]] = END
        # Together the blanks never weigh more than the sentence, or writing nothing would score well.
        words = symbols != BLANK
        blanks = self._open_slots(sources, longest) & ~words
        share = words.sum(1, keepdims=True) / blanks.sum(1, keepdims=True).clip(1)
        return symbols, words + blanks * share.clip(max=1)

    def read(self, symbols: Sequence[int], source: Sequence[int]) -> list[int]:
        sentence = takewhile(lambda symbol: symbol != END, symbols[: self.slots(len(source))])
        return [token for token in map(self.vocabulary.token, sentence) if token != NO_TOKEN]


class Aligned(Layout):
    """Each source position has two slots: one before its token, and one on it, where KEEP copies that token."""

    ends = 2

    @staticmethod
    def slots(length: Lengths) -> Lengths:
        return 2 * (length + 2)

    def footprint(self, length: int) -> int:
        return self.slots(length)

    def longest_target(self, length: int) -> int:
        return self.slots(length)

    def target(self, sources: Sentences, targets: Sentences, longest: int) -> tuple[np.ndarray, np.ndarray]:
        under, is_open = self._under(sources, longest), self._open_slots(sources, longest)
        tokens = _place(padded(targets, max(map(len, targets))), under, is_open)
        symbols = self.vocabulary.symbols(tokens)
        symbols[symbols >= self.target_symbols] = UNKNOWN
        symbols[(tokens == under) & (tokens != NO_TOKEN)] = KEEP
        return symbols, is_open

    def read(self, symbols: Sequence[int], source: Sequence[int]) -> list[int]:
        under = self._under([source], len(source))[0].tolist()
        tokens = (own if s == KEEP else self.vocabulary.token(s) for s, own in zip(symbols, under, strict=False))
        return [token for token in tokens if token != NO_TOKEN]

    def _under(self, sources: Sentences, longest: int) -> np.ndarray:
        """The source token under each slot."""
        under = np.full((len(sources), self.slots(longest)), NO_TOKEN)
        under[:, 1::2] = padded(sources, longest + self.ends)
        return under


def _place(targets: np.ndarray, under: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Puts each target's tokens into slots, in order, with most on an equal source token and the rest leftmost."""
    rows, slots = np.arange(len(under)), np.arange(under.shape[1])
    lean = np.where(is_open, -slots / under.shape[1] ** 2, -np.inf)  # in all, less than one match
    before, scores = np.zeros(under.shape), []
    for column in targets.T:
        scores.append(before + lean + (under == column[:, None]))
        before = np.full(under.shape, -np.inf)
        before[:, 1:] = np.maximum.accumulate(scores[-1], 1)[:, :-1]
    placed, limit = np.full(under.shape, NO_TOKEN), np.full(len(under), len(slots))
    for column, score in zip(targets.T[::-1], scores[::-1], strict=True):
        slot, real = np.where(slots < limit[:, None], score, -np.inf).argmax(1), column != NO_TOKEN
        placed[rows[real], slot[real]] = column[real]
        limit = np.where(real, slot, limit)
    return placed


LAYOUTS: dict[str, type[Layout]] = {"concatenated": Concatenated, "aligned": Aligned}
