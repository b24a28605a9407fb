"""Which sentences are duplicates or near duplicates of each other."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from imgflow.sources.groups import connected

LONG_FROM = 8  # words. In a shorter sentence, one word is too large a part of the meaning


def group_sentences(sentences: Sequence[str]) -> np.ndarray:
    """Two sentences are alike if they differ only in case, accents, spaces and punctuation, or, if long, in a word."""
    words = [_words(sentence) for sentence in sentences]
    spellings = _numbered(map("".join, words))
    owners, hashes = _with_a_word_left_out(words)
    order = np.argsort(hashes)
    owners, same = spellings[owners[order]], np.diff(hashes[order]) == 0
    return np.asarray(connected(spellings.max() + 1, owners[:-1][same], owners[1:][same])[spellings])


def _words(sentence: str) -> list[str]:
    folded = re.sub(r"[\u0300-\u036f'\u2019]", "", unicodedata.normalize("NFKD", sentence).casefold())
    return re.findall(r"\w+", folded) or [sentence]


def _numbered(items: Iterable[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)


def _with_a_word_left_out(sentences: Sequence[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of each long sentence, whole and without each of its words, and the sentence that each belongs to."""
    lengths = np.array([len(words) for words in sentences])
    starts, words = lengths.cumsum() - lengths, _numbered(chain.from_iterable(sentences))
    random = np.random.RandomState(0)
    values, weights = (random.randint(0, 2**64, count, np.uint64) for count in (words.max() + 1, lengths.max()))
    owners, hashes = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
    for length in np.unique(lengths[lengths >= LONG_FROM]):
        rows = np.flatnonzero(lengths == length)
        table = values[words[starts[rows, None] + np.arange(length)]]
        # A hash sums each word's value times its position's weight. The words after a gap move up by one position.
        before = np.pad((table * weights[:length]).cumsum(1), ((0, 0), (1, 0)))
        after = np.pad((table[:, 1:] * weights[: length - 1])[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 2)))
        owners.append(rows.repeat(length + 1))
        hashes.append((before + after).ravel())
    return np.concatenate(owners), np.concatenate(hashes)
