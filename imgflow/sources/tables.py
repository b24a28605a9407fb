"""The rows of a CSV, TSV, JSONL, JSON or parquet table, gzipped or not."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from imgflow.errors import UserError, first_line
from imgflow.sources import limits

FORMATS = {"csv": "csv", "tsv": "tsv", "json": "json", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}
HEADER_WITHIN = 20  # lines, for titles and notes above it
BATCH_BYTES = 128 * limits.MIB

Content = str | bytes  # a path, or what the file holds
Row = dict[str, Any]


class Wanted(NamedTuple):
    find: Callable[[Sequence[str]], dict[str, int] | None]  # the position of each key, if these names are a header
    missing: Callable[[str], str]  # the message for a table that has only these columns


def table_format(name: str) -> str | None:
    return FORMATS.get(name.lower().removesuffix(".gz").rpartition(".")[2])


def plain(name: object) -> str:
    """A column's name, without its case and punctuation."""
    return re.sub(r"[\W_]", "", str(name)).casefold()


def whole_number(cell: str) -> str:
    """`1.0`, `1,0` and `1E+00` as `1`. Any other text stays as it is, and so does `1,000`."""
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]\d\d?)?", cell) and not re.fullmatch(r"\d+|.*,\d{3}", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


def read_table(name: str, content: Content, wanted: Wanted, quoted: bool | None = None) -> Iterator[Row]:
    """Numbers in a text file stay as they were written."""
    kind = table_format(name)
    if kind == "parquet":
        return _parquet(name, content, wanted)
    return _delimited(name, content, wanted, quoted) if kind in ("csv", "tsv") else _json(name, content, wanted)


def read_lines(name: str, content: Content, limit: int = limits.MAX_LINE) -> Iterator[str]:
    """With their line ends, which may be of any system."""
    with _text(name, content) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit), ""), 1):
            limits.check_rows(name, number)
            if len(line) == limit:
                raise UserError(f"Line {number} of {name} is over the limit of {limit:,} characters.")
            if "\0" in line:
                raise UserError(f"Line {number} of {name} holds a NUL character. Remove it, or save as UTF-8.")
            yield line


def read_document(name: str, content: Content) -> Any:
    """A whole JSON file."""
    with _text(name, content) as file:
        text = file.read(limits.MAX_JSON_BYTES + 1)
    if len(text) > limits.MAX_JSON_BYTES:
        raise UserError(f"{name} is over the limit of {limits.MAX_JSON_BYTES // limits.MIB} MiB. Save it as JSONL.")
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON ({first_line(error)}).") from None


class Parquet:
    def __init__(self, name: str, content: Content, always_allowed: int) -> None:
        """`always_allowed` is as in `limits.check_expansion`."""
        self.name, self.content, self.always_allowed = name, content, always_allowed
        with self._opened() as file:
            self.schema, self.metadata = file.schema_arrow, file.metadata
        limits.check_rows(name, self.metadata.num_rows)

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        for batch in self.batches(columns):
            yield from batch.to_pylist()

    def batches(self, columns: Sequence[str], most: int = 1024) -> Iterator[Any]:
        groups = (self.metadata.row_group(i) for i in range(self.metadata.num_row_groups))
        chunks = (group.column(i) for group in groups for i in range(group.num_columns))
        sizes = [chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema.startswith(tuple(columns))]
        packed, unpacked = _size(self.content), 0
        limits.check_expansion(self.name, packed, sum(sizes), self.always_allowed)
        # Parquet stores a repeated cell once, so each cell of a batch may be as large as its whole chunk.
        batch_size = min(most, 1 + BATCH_BYTES // max([1, *sizes]))
        with self._opened() as file:
            for batch in file.iter_batches(batch_size, columns=list(columns), use_threads=False):
                limits.check_expansion(self.name, packed, unpacked := unpacked + batch.nbytes, self.always_allowed)
                yield batch

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with _binary(self.content) as file:
            try:
                yield pq.ParquetFile(file)
            except (pa.ArrowException, OSError) as error:
                cause = first_line(error)
                raise UserError(f"{self.name} is cut short or not parquet ({cause}). Download it again.") from error


def _binary(content: Content) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else Path(content).open("rb")


def _size(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else Path(content).stat().st_size


@contextmanager
def _text(name: str, content: Content) -> Iterator[IO[str]]:
    try:
        with _binary(content) as file:
            stream = _unpacked(name, file, _size(content)) if name.lower().endswith(".gz") else file
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is cut short or not gzipped ({first_line(error)}). Download it again.") from error


def _unpacked(name: str, file: IO[bytes], packed: int) -> Any:
    """Measuring first is a hundred times as fast as finding out row by row."""
    stream = gzip.GzipFile(fileobj=file)
    while stream.read(limits.MIB):
        limits.check_expansion(name, packed, stream.tell(), limits.ANY_TEXT)
    stream.rewind()
    return stream


def _pick(cells: Sequence[Any], positions: dict[str, int]) -> Row:
    return {key: cells[i] if i < len(cells) else None for key, i in positions.items()}


def _missing(wanted: Wanted, names: Iterable[str]) -> UserError:
    return UserError(wanted.missing(", ".join(names)[:200] or "none"))


def _parquet(name: str, content: Content, wanted: Wanted) -> Iterator[Row]:
    table = Parquet(name, content, limits.ANY_TEXT)
    if not (positions := wanted.find(table.schema.names)):
        raise _missing(wanted, table.schema.names)
    columns = {key: table.schema.names[i] for key, i in positions.items()}
    for row in table.rows(list(columns.values())):
        yield {key: row[column] for key, column in columns.items()}


def json_records(name: str, content: Content) -> Iterator[tuple[str, Row]]:
    """Each object of a JSON or JSONL table, after its place, such as `line 3`."""
    with _text(name, content) as file:
        is_array = file.read(4096).lstrip().startswith("[")
    records = enumerate(read_document(name, content), 1) if is_array else _json_lines(name, content)
    unit = "item" if is_array else "line"
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(
                f"{unit.title()} {number} of {name} is not a JSON object. A table is one object on each line, or one "
                "array of objects."
            )
        yield f"{unit} {number}", record


def _json(name: str, content: Content, wanted: Wanted) -> Iterator[Row]:
    found = dict[tuple[str, ...], dict[str, int] | None]()
    for place, record in json_records(name, content):
        if (names := tuple(record)) not in found:
            found[names] = wanted.find(names)
        if not (positions := found[names]):
            raise _missing(wanted, [*names, f"({place})"])
        yield _pick(list(record.values()), positions)


def _json_lines(name: str, content: Content) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    for number, line in enumerate(read_lines(name, content), 1):
        if line.strip():
            try:
                yield number, decoder.decode(line)
            except (ValueError, RecursionError):
                yield number, None


def _delimited(name: str, content: Content, wanted: Wanted, quoted: bool | None) -> Iterator[Row]:
    """The header is the first line that has the columns, and it shows the separator."""
    lines = list(read_lines(name, content))
    for start, line in enumerate(lines[:HEADER_WITHIN], 1):
        for separator in ",\t;|":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if positions := wanted.find(header):
                rows = split_lines(name, lines, start, separator, header, quoted)
                yield from (_pick(row, positions) for _, row in rows if row != header)
                return
    raise _missing(wanted, [line.strip() for line in lines[:1]])


def split_lines(
    name: str, lines: list[str], offset: int, separator: str, header: list[str], quoted: bool | None
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row after the first `offset` lines, with the number of the line on which it starts."""
    body = lines[offset:]
    # Published TSVs don't quote.
    if quoted is None and separator == "\t" and all(x.count("\t") == len(header) - 1 for x in body if x.strip()):
        quoted = False
    quote = None if quoted is False else '"'
    reader = csv.reader(body, delimiter=separator, quotechar=quote, skipinitialspace=bool(quote), strict=True)
    named, done = max(i for i, column in enumerate(header, 1) if column.strip()), 0
    try:
        for row in reader:
            if any(cell.strip() for cell in row[named:]):
                raise csv.Error(f"it has more cells than the header's {named}")
            spanned = body[done : reader.line_num]
            if quoted is None and len(spanned) > 1 and _are_rows(spanned, row, separator, lines[offset - 1]):
                raise UserError(
                    f"Lines {offset + done + 1} to {offset + reader.line_num} of {name} can be read in two ways. With "
                    "data.quoted=false they are rows with stray quotation marks. With data.quoted=true they are one "
                    "row, with a cell of several lines."
                )
            yield offset + done + 1, row if quote else list(map(_unwrapped, row))
            done = reader.line_num
    except csv.Error as error:
        stray = " If the file never quotes its cells, set data.quoted=false." if quote else ""
        raise UserError(
            f"Line {offset + done + 1} of {name} can't be read: {error}. Put a cell that holds {separator!r} or a "
            f"quotation mark between quotation marks, and double those inside it.{stray}"
        ) from None


def _are_rows(lines: list[str], row: list[str], separator: str, header: str) -> bool:
    """Whether a cell of several lines has swallowed separators. Prose has a space after one, or a thousand."""
    mark = re.escape(separator)
    if separator != "\t" and f"{separator} " not in header:
        mark += r"(?! |\d{3}\b(?![,;|]))"
    swallowed = any(re.search(r"[\r\n]", cell) and re.search(mark, cell) for cell in row)
    return swallowed and separator in lines[0] and separator in lines[-1]


def _unwrapped(cell: str) -> str:
    """Without quoting, a quotation mark counts only where it wraps a whole cell."""
    return cell[1:-1].replace('""', '"') if cell[:1] == '"' and re.fullmatch(r'"([^"]|"")*"', cell) else cell
