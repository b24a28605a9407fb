"""Sentence pairs from one table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from imgflow.errors import UserError
from imgflow.runtime.console import say
from imgflow.sources import limits, tables
from imgflow.sources.tables import Wanted, plain, read_table, table_format, whole_number

USUAL_COLUMNS = (
    *(("src", "trg"), ("src", "tgt"), ("source", "target"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("anchor", "positive"), ("input", "output"), ("input", "target"), ("text1", "text2"), ("text", "paraphrase")),
    *(("original", "paraphrase"), ("sentence", "paraphrase"), ("inputtext", "targettext")),
    ("sourcetext", "targettext"),
)
LABEL_COLUMNS = ("label", "isduplicate", "isparaphrase", "labels", "goldlabel")
YES = {"1", "true", "yes", "paraphrase", "duplicate", "equivalent"}
NO = {"0", "-1", "false", "no", *(f"{no}{word}" for no in ("not", "non") for word in YES if len(word) > 4)}

Columns = tuple[str | None, str | None]  # as the user named them


class Pair(NamedTuple):
    source: str
    target: str


def read_pairs(path: Path, columns: Columns, dropped: Counter[str], quoted: bool | None = None) -> list[Pair]:
    """Counts in `dropped` the rows that it leaves out."""
    return [pair for pair, _ in read_marked_pairs(path, columns, dropped, quoted)]


def read_marked_pairs(
    path: Path, columns: Columns, dropped: Counter[str], quoted: bool | None = None, label_filter: bool | None = None
) -> list[tuple[Pair, str]]:
    """Each pair, with its cell in the column `split`."""
    if not table_format(path.name):
        raise UserError(f"{path} is not a table of pairs. Save it as JSONL, CSV, TSV or parquet.")
    cure = "Head them source and target, or name them with data.source_column= and data.target_column=."
    wanted = Wanted(
        partial(_find, columns, path), lambda names: f"{path} has no columns of pairs among: {names}. {cure}"
    )
    rows = [
        [_text(row.get(key), path) for key in ("source", "target", "label", "split")]
        for row in read_table(str(path), str(path), wanted, quoted)
    ]
    examples = {label: source or target for source, target, label, _ in reversed(rows) if source or target}
    unwanted = {} if label_filter is False else _unwanted_labels(examples, path, label_filter)
    pairs = []
    for source, target, label, split in rows:
        if label in unwanted and (source or target):
            dropped[unwanted[label]] += 1
        elif source and target:
            pairs.append((Pair(source, target), split))
        elif source or target:
            dropped["with an empty side"] += 1
    return pairs


def read_lines(path: Path) -> Iterator[str]:
    return tables.read_lines(str(path), str(path), limits.MAX_PLAIN_LINE)


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.encode(errors="replace").decode()).split())


def _text(cell: Any, path: Path) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, list | dict | bytes):
        raise UserError(f"{path} has {str(cell)[:60]} where one value should be. Give each pair a row of its own.")
    if len(text := str(cell)) > limits.MAX_LINE:
        raise UserError(f"{path} has a cell that is over the limit of {limits.MAX_LINE:,} characters: {text[:60]}")
    return clean(text)


def _unwanted_labels(examples: dict[str, str], path: Path, label_filter: bool | None) -> dict[str, str]:
    """The labels of the rows that are no paraphrases, each with the reason to show. Each label has an example."""
    meanings = {label: _meaning(label) for label in examples}
    odd = [label for label, meaning in meanings.items() if meaning is None]
    if not any(examples) or (odd == [""] and False not in meanings.values() and not label_filter):
        return {}
    if odd and not label_filter:
        if len(odd) < len(meanings):
            raise UserError(
                f"{path} has labels other than 0 and 1, such as {odd[0][:40]!r} beside {examples[odd[0]][:60]!r}. Set "
                "data.label_filter=true to use only the rows with label 1, or data.label_filter=false to use them all."
            )
        say(f"The labels of {path}, such as {max(odd)[:40]}, are not 0 and 1, so every row is used.")
        return {}
    reasons = {False: "with label 0", None: "with a label other than 0 and 1"}
    return {label: reasons[meaning] for label, meaning in meanings.items() if not meaning}


def _meaning(label: str) -> bool | None:
    spelled = whole_number(label)
    word = spelled if spelled == "-1" else re.sub(r"[-_ ]", "", spelled.casefold())
    return True if word in YES else False if word in NO else None


def _find(columns: Columns, path: Path, names: Sequence[str]) -> dict[str, int] | None:
    """The positions of the source and the target, and of the label and the split if there are such columns."""
    known = [plain(name) for name in names]
    for usual in USUAL_COLUMNS:
        source, target = (plain(named or default) for named, default in zip(columns, usual, strict=True))
        if source != target and source in known and target in known:
            if known.count(source) > 1 or known.count(target) > 1:
                raise UserError(f"{path} has two columns called {source} or {target}. Rename one.")
            label = next((name for name in LABEL_COLUMNS if name in known and name not in (source, target)), None)
            keys = {"source": source, "target": target, "label": label, "split": "split"}
            return {key: known.index(name) for key, name in keys.items() if name is not None and name in known}
    return None
