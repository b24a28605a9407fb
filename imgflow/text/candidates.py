"""Minimum Bayes risk: of several outputs, the one that agrees most with the others."""

from collections import Counter
from collections.abc import Sequence


def most_agreed(candidates: Sequence[list[int]]) -> list[int]:
    """Agreement is the F-score of shared 1- to 4-grams."""
    grams = [Counter(tuple(c[i : i + n]) for n in range(1, 5) for i in range(len(c) - n + 1)) for c in candidates]
    agreement = [sum((a & b).total() / max(1, a.total() + b.total()) for b in grams) for a in grams]
    return candidates[agreement.index(max(agreement))]
