"""From cells to numbers. `1,234` and `1.234` are read as the rest of their table shows, or not at all."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imgflow.errors import UserError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
MINUS, SPACES = "\N{MINUS SIGN}", " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
GROUPING = {".": f"[,{SPACES}]", ",": f"[.{SPACES}]"}  # what may part the thousands, by the decimal mark
SPELLINGS = {
    mark: rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    for mark, group in GROUPING.items()
}

Place = Callable[[int], str]  # from the index of a row to words such as "Line 3 of a.csv"


def number(cell: Any) -> float:
    """One cell, with a decimal point. A blank, NaN, an infinity or anything else that is no number is a ValueError."""
    try:
        value = math.nan if isinstance(cell, bool) or "_" in str(cell) else float(cell)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{cell!r} is not a finite number")
    return value


def looks_numeric(cell: str) -> bool:
    return any(re.match(spelling, cell.strip().replace(MINUS, "-")) for spelling in SPELLINGS.values())


def parse_columns(columns: Mapping[str, Any], place: Place, usual_mark: str | None) -> np.ndarray:
    """From Arrow arrays of text to N x k, with NaN for what is no number.

    `usual_mark` is the decimal mark to take where no cell shows one.
    """
    texts = {name: pc.replace_substring(pc.utf8_trim_whitespace(cells), MINUS, "-") for name, cells in columns.items()}
    readings = {name: {mark: _parse(cells, mark) for mark in SPELLINGS} for name, cells in texts.items()}
    shown = {name: _marks_shown(both) for name, both in readings.items()}
    in_table = set().union(*shown.values()) or {usual_mark} - {None}
    parsed = []
    for name, both in readings.items():
        marks, point, comma = shown[name] or in_table, both["."], both[","]
        if len(marks) == 1:
            parsed.append(both[str(*marks)])
            continue
        if len(doubtful := np.flatnonzero((point != comma) & ~np.isnan(point + comma))):
            row = int(doubtful[0])
            raise UserError(
                f"{place(row)} has {texts[name][row].as_py()!r} in the column {name}, which can be {point[row]:.12g} "
                f"or {comma[row]:.12g}. Save the table with commas between its cells, decimal points, and no "
                "thousands separators."
            )
        parsed.append(point if np.isnan(point).sum() <= np.isnan(comma).sum() else comma)
    return np.stack(parsed, 1)


def _parse(cells: Any, mark: str) -> np.ndarray:
    valid = pc.if_else(pc.match_substring_regex(cells, SPELLINGS[mark]), cells, None)
    bare = pc.replace_substring(pc.replace_substring_regex(valid, GROUPING[mark], ""), mark, ".")
    return np.asarray(bare.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _marks_shown(readings: Mapping[str, np.ndarray]) -> set[str | None]:
    """A cell that only one decimal mark can read shows that mark."""
    unread = np.isnan(readings["."]) | np.isnan(readings[","])
    return {mark for mark, values in readings.items() if not np.isnan(values[unread]).all()}
