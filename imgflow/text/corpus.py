"""The training, validation and test pairs of a `data.source`."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from imgflow.errors import UserError
from imgflow.models.card import Card
from imgflow.runtime.cache import cached
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import is_hub_id
from imgflow.sources.groups import connected, hold_out
from imgflow.sources.layout import Formats, read_layout, summarise
from imgflow.sources.names import find_source
from imgflow.sources.sentences import group_sentences
from imgflow.sources.splits import TEST, TRAIN, VALID, split_of
from imgflow.sources.tables import table_format
from imgflow.text.settings import PairReading, TextData
from imgflow.text.tables import Pair, read_marked_pairs

HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 2048
GROUPS_VERSION = 1
NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")  # the datasets library's
HINT = "Give a JSONL, JSON, CSV, TSV or parquet file of pairs, a folder of them, or a Hugging Face id."
FORMATS = Formats(
    lambda name: None if name.rpartition("/")[2] in NOT_DATA else table_format(name),
    f"holds no table of pairs. {HINT}",
)


class TextInfo(TypedDict, total=False):
    """What a model's card says of its data."""

    source: str | None  # unless it is a local path
    content: str
    test_content: str
    tokens: int
    max_length: int
    buckets: bool
    guidable: bool


@dataclass(frozen=True)
class Corpus:
    data: TextData
    splits: dict[str, list[Pair]]
    dropped: Counter[str]
    ignored: list[str]

    @property
    def train(self) -> list[Pair]:
        return self.splits[TRAIN][: self.data.limit]

    @cached_property
    def content(self) -> str:
        return fingerprint(self.train, self.splits[VALID])

    @property
    def description(self) -> TextInfo:
        source = self.data.source if is_hub_id(self.data.source) else None
        return {"source": source, "content": self.content, "test_content": fingerprint(self.splits.get(TEST, []))}

    def split(self, name: str | None = None) -> tuple[str, list[Pair]]:
        """By default the test split, or the validation split if there is none."""
        name = name or (TEST if self.splits.get(TEST) else VALID)
        if not self.splits.get(name):
            raise UserError(f"The data has no {name} split. It has: {', '.join(self.splits)}.")
        return name, self.splits[name]

    def summary(self, usable: int, cut: int, unknown: float) -> str:
        """One line. `usable` training pairs have tokens, and `unknown` is the share of these that are unknown."""
        valid, test = self.splits[VALID], self.splits.get(TEST, [])
        dropped = {**self.dropped, "with no tokens": len(self.train) - usable}
        notes = [f"{count:,} dropped {why}" for why, count in dropped.items() if count]
        if unknown:
            notes.append(f"{100 * unknown:.3g}% of the tokens are unknown to the tokenizer")
        notes += [f"{count:,} {what}" for what, count in self._overlaps().items() if count]
        if self.ignored:
            notes.append(f"ignored: {summarise(self.ignored)}")
        counts = f"{usable:,} pairs, {len(valid):,} for validation and {len(test):,} for test; {cut:,} cut to fit"
        return "; ".join([counts, *notes])

    def _overlaps(self) -> dict[str, int]:
        parts = self.train, self.splits[VALID], self.splits.get(TEST, [])
        ends = np.cumsum([len(part) for part in parts])
        train, valid, test = np.split(_sentence_groups(list(chain(*parts))), ends[:-1])
        sides = (
            ("validation", valid, "training", train),
            ("test", test, "training", train),
            ("test", test, "validation", valid),
        )
        return {
            f"{name} pairs share a sentence, or nearly, with {other}": int(np.isin(ours, theirs).any(1).sum())
            for name, ours, other, theirs in sides
        }


def load_corpus(data: TextData) -> Corpus:
    corpus = _as_given(data)
    splits = corpus.splits
    if splits[TRAIN] and not splits.get(VALID):
        # The test split is carved out too, since a final score must not come from the pairs that chose best/.
        missing = [name for name in (VALID, TEST) if not splits.get(name)]
        splits |= (_hold_out_groups if data.group_duplicates else _hold_out_sources)(splits[TRAIN], missing)
    if not splits[TRAIN]:
        raise UserError(f"{data.source} has too few usable pairs. Training, validation and test need a source each.")
    if not splits[VALID]:
        raise UserError(
            f"No pair of {data.source} can be held out: they are too few, or all linked by sentences that they share. "
            "Add pairs or a validation file, or set data.group_duplicates=false."
        )
    return corpus


def reference_pairs(
    named: str | None,
    split: str | None,
    reading: PairReading,
    card: Card[TextInfo] | None = None,
    run: Mapping[str, Any] = {},
) -> tuple[str, list[Pair]]:
    """The named pairs, or else those that a model trained on. A named file is used whole, unless a split is named."""
    described, settings = (card.data, {**card.training, **run}) if card else (TextInfo(), {})
    own = run.get("data.source") or described.get("source")
    if not (source := named or own):
        raise UserError("This model does not say where its data is. Name a file of pairs with reference=.")
    is_own = own and Path(source).expanduser().resolve() == Path(own).resolve()
    data = TextData.of(settings if is_own else {}, source=source, **reading.changed(PairReading))
    if named and not split and Path(named).expanduser().is_file():
        if not (pairs := _as_given(replace(data, splits="none")).splits[TRAIN]):
            raise UserError(f"{source} holds no usable pairs.")
        return "all", pairs
    corpus = load_corpus(data)
    if not named and any(described.get(key, now) != now for key, now in corpus.description.items() if key != "source"):
        raise UserError(f"{source} has changed since the model was trained. To use it, name it with reference=.")
    return corpus.split(split)


def _as_given(data: TextData) -> Corpus:
    layout = read_layout(find_source(data.source, data.subset, HINT), FORMATS, data)
    columns, dropped = (data.source_column, data.target_column), Counter[str]()

    def read(name: str) -> list[tuple[Pair, str]]:
        return read_marked_pairs(Path(str(layout.read(name))), columns, dropped, data.quoted, data.label_filter)

    rows = {split: list(chain.from_iterable(map(read, files))) for split, files in layout.splits.items()}
    marks = {cell: split_of(cell) for cell in {cell for _, cell in rows[TRAIN]}}
    if len(rows) == 1 and data.splits != "none" and {TRAIN} < set(filter(None, marks.values())):
        dropped["of another split"] = sum(not marks[cell] for _, cell in rows[TRAIN])
        rows = {split: [row for row in rows[TRAIN] if marks[row[1]] == split] for split in (TRAIN, VALID, TEST)}
    return Corpus(data, {split: [pair for pair, _ in marked] for split, marked in rows.items()}, dropped, layout.others)


def _sentence_groups(pairs: list[Pair]) -> np.ndarray:
    """N x 2: the group of each source and target."""

    def build(folder: Path) -> None:
        np.save(folder / "groups.npy", group_sentences(list(chain.from_iterable(pairs))).reshape(-1, 2))

    return np.asarray(np.load(cached("groups", fingerprint(GROUPS_VERSION, pairs), build) / "groups.npy"))


def _hold_out_groups(pairs: list[Pair], names: list[str]) -> dict[str, list[Pair]]:
    """Pairs that are linked by shared sentences go the same way, and the file's order doesn't matter."""
    sources, targets = _sentence_groups(pairs).T
    groups = connected(1 + max(sources.max(), targets.max()), sources, targets)[sources]
    keys = np.zeros(groups.max() + 1, np.uint32)
    np.add.at(keys, groups, np.array([zlib.crc32(" ".join(pair).encode()) for pair in pairs], np.uint32))
    wanted, left = min(MAX_HELD_OUT, max(1, int(HELD_OUT_SHARE * len(pairs)))), np.arange(len(pairs))
    splits = {}
    for name in names:
        held = hold_out(groups[left], np.argsort(keys), wanted)
        splits[name], left = [pairs[row] for row in left[held]], left[~held]
    return {TRAIN: [pairs[row] for row in left], **splits}


def _hold_out_sources(pairs: list[Pair], names: list[str]) -> dict[str, list[Pair]]:
    """All the pairs of one source go the same way."""
    splits = {TRAIN: pairs}
    for name in names:
        pairs = splits[TRAIN]
        sources = sorted({pair.source.casefold() for pair in pairs}, key=fingerprint)
        chosen = set(sources[: min(MAX_HELD_OUT, max(1, int(HELD_OUT_SHARE * len(sources))))])
        held = np.array([pair.source.casefold() in chosen for pair in pairs], bool)
        splits |= {TRAIN: list(compress(pairs, ~held)), name: list(compress(pairs, held))}
    return splits
