"""Where a delimited table of numbers starts, what parts its cells, and what its columns are called."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from imgflow.errors import UserError
from imgflow.sources.cells import MISSING, looks_numeric
from imgflow.sources.tables import HEADER_WITHIN

SAMPLED_LINES = 200
INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # of the row numbers that pandas and R save
FORMULA = r"[=@]|[-+].*[(|!]"  # how a name starts that a spreadsheet would run


class Header(NamedTuple):
    separator: str
    offset: int  # how many lines come before the first row
    names: list[str]
    named: bool  # False if the table has no header, and the names are imgflow's


def default_names(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


def as_text(name: str) -> str:
    """For a header. A spreadsheet runs no cell that starts with an apostrophe, and `find_header` takes it off."""
    return f"'{name}" if re.match(FORMULA, name) else name


def find_header(name: str, lines: Sequence[str], columns: Sequence[str] = ()) -> Header:
    """A line that holds the wanted `columns` is the header. Otherwise the first line that fills the table's width."""
    sample = dict(islice(((i, line) for i, line in enumerate(lines) if line.strip(' \t\r\n,;|"')), SAMPLED_LINES))
    if not sample:
        raise UserError(f"{name} is empty.")
    separator = _separator(list(sample.values()))
    rows = {i: _cells(line, separator) for i, line in sample.items()}
    for i, cells in islice(rows.items(), HEADER_WITHIN):
        if columns and set(columns) <= set(cells):
            return Header(separator, i + 1, cells, True)
    width = _usual([len(cells) for cells in rows.values()])[0]
    for (i, cells), (j, below) in pairwise([*rows.items(), (0, [])]):
        is_title = j > i + 1 and len(below) >= width and not any(map(looks_numeric, [*cells, *below]))
        if _is_row(cells, below) and not _is_numbering(name, i, cells, below):
            above = [k for k in rows if k < i and not lines[k].startswith("#")]
            if above:
                raise UserError(
                    f"Line {above[-1] + 1} of {name} ({lines[above[-1]].strip()[:60]!r}) does not name each of the "
                    f"{width} columns below it. Name every column, or remove the line. In a table of one column, "
                    "write decimal points and no thousands separators."
                )
            return Header(separator, i, default_names(max(width, len(cells))), False)
        if len(cells) >= width and all(cells[1:]) and not is_title:
            return Header(separator, i + 1, cells, True)
    raise UserError(f"{name} has no line that names each of its {width} columns. Add a header.")


def _separator(lines: Sequence[str]) -> str:
    """The one that parts the most lines into equally many cells. Commas lose a tie, as they may be decimal marks."""
    usual = {mark: _usual([len(_cells(line, mark)) for line in lines]) for mark in "\t;|, "}
    parting = [mark for mark in "\t;|," if usual[mark][0] > 1]
    return max(parting, key=lambda mark: usual[mark][1], default=" " if usual[" "][0] > 1 else ",")


def _usual(widths: Sequence[int]) -> tuple[int, int]:
    """The commonest width, and how often it occurs. Titles are narrow, so the wider wins a tie."""
    return max(Counter(widths).items(), key=lambda item: item[::-1])


def _cells(line: str, separator: str) -> list[str]:
    """Without the blank ones at the end, or the `# ` that NumPy puts before a header."""
    cells = [c.strip() for c in next(csv.reader([line.removeprefix("# ")], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return [re.sub(f"^'(?={FORMULA})", "", cell) for cell in cells]


def _is_row(cells: Sequence[str], below: Sequence[str]) -> bool:
    """Whether it holds numbers, and text only where the next line does."""
    text = [
        [i for i, c in enumerate(row) if not looks_numeric(c) and c.lower() not in MISSING] for row in (cells, below)
    ]
    return any(map(looks_numeric, cells)) and (not text[0] or text[0] == text[1])


def _is_numbering(name: str, line: int, cells: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a line of numbers is a header: pandas calls the columns of an array 0, 1, 2."""
    names = cells[1:] if not cells[0] else cells
    if not all(cell.isdecimal() for cell in names):
        return False
    numbers, over_fractions = list(map(int, names)), not any(c.lstrip("-").isdecimal() for c in below[-len(names) :])
    if numbers == list(range(len(names))) and (over_fractions or len(names) > 2 or not cells[0]):
        return bool(below)
    if below and len(names) > 2 and over_fractions and all(a < b for a, b in pairwise(numbers)):
        raise UserError(
            f"Line {line + 1} of {name} ({', '.join(names[:3])}, ...) can be a header or a row. If it is a header, "
            "start a name with a letter. If it is a row, add a header above it."
        )
    return False
