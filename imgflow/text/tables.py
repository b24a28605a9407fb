"""Sentence pairs from one JSONL, CSV, TSV or parquet file."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from imgflow.errors import UserError, first_line

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
USUAL_COLUMNS = (
    *(("src", "trg"), ("src", "tgt"), ("source", "target"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("anchor", "positive"), ("input", "output"), ("input", "target"), ("text1", "text2"), ("text", "paraphrase")),
    *(("original", "paraphrase"), ("sentence", "paraphrase"), ("inputtext", "targettext")),
    ("sourcetext", "targettext"),
)
LABEL_COLUMNS = ("label", "isduplicate")
NO, YES = {"0", "0.0", "0,0", "false"}, {"1", "1.0", "1,0", "true", ""}
MAX_LINE = 100_000  # characters
HEADER_WITHIN = 20  # lines, for titles and notes above it

Columns = tuple[str | None, str | None]  # as the user named them
Cells = tuple[Any, Any, Any]  # source, target and label


class Pair(NamedTuple):
    source: str
    target: str


def read_pairs(path: Path, columns: Columns, dropped: Counter[str]) -> list[Pair]:
    """Counts in `dropped` the rows that it leaves out."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"{path} is not a table of pairs. Save it as JSONL, CSV, TSV or parquet.")
    reader = {".parquet": _parquet, ".csv": _delimited, ".tsv": _delimited}.get(suffix, _json_lines)
    rows = [[_text(cell, path) for cell in cells] for cells in reader(path, columns)]
    binary = {label.lower() for _, _, label in rows} <= NO | YES
    pairs = []
    for source, target, label in rows:
        if binary and label.lower() in NO:
            dropped["with label 0"] += 1
        elif source and target:
            pairs.append(Pair(source, target))
        elif source or target:
            dropped["with an empty side"] += 1
    return pairs


def read_lines(path: Path, limit: int = -1) -> Iterator[str]:
    """With their line ends, which may be of any system."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(limit), ""), 1):
                if len(line) == limit:
                    raise UserError(f"Line {number} of {path} is over the limit of {limit:,} characters.")
                if "\0" in line:
                    raise UserError(f"Line {number} of {path} holds a NUL character. Remove it, or save as UTF-8.")
                yield line
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.encode(errors="replace").decode()).split())


def _text(cell: Any, path: Path) -> str:
    if isinstance(cell, list | dict | bytes):
        raise UserError(f"{path} has {str(cell)[:60]} where a sentence should be. Give each pair a row of its own.")
    return "" if cell is None or cell != cell else clean(str(cell))


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()


def _find(names: Sequence[Any], columns: Columns, path: Path) -> tuple[int, int, int | None] | None:
    """The positions of the source, the target and the label."""
    plain = [_plain(name) for name in names]
    for usual in USUAL_COLUMNS:
        source, target = (_plain(named or default) for named, default in zip(columns, usual, strict=True))
        if source != target and source in plain and target in plain:
            if plain.count(source) > 1 or plain.count(target) > 1:
                raise UserError(f"{path} has two columns called {source} or {target}. Rename one.")
            label = next((plain.index(name) for name in LABEL_COLUMNS if name in plain), None)
            return plain.index(source), plain.index(target), label
    return None


def _no_columns(path: Path, names: Iterable[Any]) -> UserError:
    return UserError(
        f"{path} has no columns for the pairs among: {', '.join(map(str, names))[:200] or 'none'}. Head them source "
        "and target, or name them with data.source_column and data.target_column."
    )


def _pick(row: Sequence[Any], positions: tuple[int, int, int | None]) -> Cells:
    source, target, label = (row[i] if i is not None and i < len(row) else None for i in positions)
    return source, target, label


def _parquet(path: Path, columns: Columns) -> Iterator[Cells]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
    except pa.ArrowException as error:
        raise UserError(f"{path} is cut short or not parquet ({first_line(error)}). Download it again.") from error
    if not (positions := _find(table.column_names, columns, path)):
        raise _no_columns(path, table.column_names)
    yield from zip(*([None] * len(table) if i is None else table[i].to_pylist() for i in positions), strict=True)


def _json_lines(path: Path, columns: Columns) -> Iterator[Cells]:
    found: dict[tuple[str, ...], tuple[int, int, int | None] | None] = {}
    for number, line in enumerate(read_lines(path, MAX_LINE), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_float=str, parse_int=str)
            names = tuple(record.keys())
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"Line {number} of {path} is not a JSON object. JSONL has one on each line.") from None
        if names not in found:
            found[names] = _find(names, columns, path)
        if not (positions := found[names]):
            raise _no_columns(path, [*names, f"(line {number})"])
        yield _pick(list(record.values()), positions)


def _delimited(path: Path, columns: Columns) -> Iterator[Cells]:
    """The header is the first line that has the columns, and it shows the separator."""
    lines = list(read_lines(path, MAX_LINE))
    for start, line in enumerate(lines[:HEADER_WITHIN], 1):
        for separator in ",\t;|":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if positions := _find(header, columns, path):
                rows = _rows(path, lines[start:], start, separator, header)
                yield from (_pick(row, positions) for row in rows if row != header)
                return
    raise _no_columns(path, [line.strip() for line in lines[:1]])


def _rows(path: Path, lines: list[str], offset: int, separator: str, header: list[str]) -> Iterator[list[str]]:
    if separator == "\t" and all(line.count("\t") == len(header) - 1 for line in lines if line.strip()):
        # Published TSVs don't quote, so a quotation mark counts only where it wraps a whole cell.
        for line in lines:
            cells = line.rstrip("\r\n").split("\t")
            yield [c[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', c) else c for c in cells]
        return
    named = max(i for i, name in enumerate(header, 1) if name.strip())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = offset + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row[named:]):
                raise csv.Error(f"it has more cells than the header's {named}")
            yield row
            start = offset + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"Line {start} of {path} can't be read: {error}. Put a sentence that holds {separator!r} or a quotation "
            "mark between quotation marks, and double those inside it."
        ) from None
