"""Mean and spread over seeds, and change against the baseline. A table holds one `protocol` only."""

import csv
import io
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from imgflow.report.runs import Row

NOT_METRICS = ("n", "nfe", "steps")


@dataclass(frozen=True)
class Cell:
    mean: float
    spread: float | None  # the standard deviation over seeds
    change: float | None = None  # in percent of the baseline's mean


@dataclass
class Line:
    label: str
    steps: int | None
    nfe: float | None
    seeds: int
    diverged: int
    unfinished: int
    cells: dict[str, Cell]


@dataclass
class Table:
    data: str
    protocol: str
    n: int | None
    lines: list[Line] = field(default_factory=list)

    @property
    def all_metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for line in self.lines for metric in line.cells))

    @property
    def references(self) -> dict[str, float]:
        """What depends on the data alone: the sampling floors, and the scores of trivial answers."""
        cells = {metric: cell for line in self.lines for metric, cell in line.cells.items()}
        return {
            metric: cell.mean
            for metric, cell in cells.items()
            if metric.endswith(("_floor", "_copy", "_trivial", "_gaussian"))
        }

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self.all_metrics if metric not in self.references]


def tabulate(rows: list[Row]) -> list[Table]:
    tables: dict[tuple[str, str], Table] = {}
    unscored = []
    for row in rows:
        data, statuses = row.entries[0].data, [entry.status for entry in row.entries]
        lost = statuses.count("diverged"), statuses.count("unfinished")
        groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
        for scores in (scores for entry in row.entries if entry.status == "finished" for scores in entry.scores):
            groups.setdefault((scores["protocol"], scores["steps"]), []).append(scores)
        for (protocol, steps), seeds in groups.items():
            table = tables.setdefault((data, protocol), Table(data, protocol, seeds[0]["n"]))
            nfe = fmean(scores["nfe"] for scores in seeds)
            table.lines.append(Line(row.label, steps, nfe, len(seeds), *lost, _cells(seeds, _baseline(table, steps))))
        if not groups:
            unscored.append((data, Line(row.label, None, None, 0, *lost, {})))
    for data, line in unscored:
        key = next((key for key in tables if key[0] == data), (data, ""))
        tables.setdefault(key, Table(data, "", None)).lines.append(line)
    return list(tables.values())


def _baseline(table: Table, steps: int) -> Line | None:
    """The first row, at the same number of steps if it was scored at several."""
    first = [line for line in table.lines if line.label == table.lines[0].label]
    return next((line for line in first if line.steps == steps), None)


def _cells(seeds: list[dict[str, Any]], baseline: Line | None) -> dict[str, Cell]:
    cells = {}
    for metric in seeds[0]:
        values = [scores[metric] for scores in seeds if isinstance(scores.get(metric), int | float)]
        if metric in NOT_METRICS or not values:
            continue
        base = baseline.cells[metric].mean if baseline and metric in baseline.cells else None
        change = 100 * (fmean(values) - base) / abs(base) if base else None
        cells[metric] = Cell(fmean(values), stdev(values) if len(values) > 1 else None, change)
    return cells


def to_csv(tables: list[Table]) -> str:
    metrics = list(dict.fromkeys(metric for table in tables for metric in table.all_metrics))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = [f"{metric}{part}" for metric in metrics for part in ("", "_std", "_change_percent")]
    writer.writerow(["data", "setting", "protocol", "n", "steps", "nfe", "seeds", "diverged", "unfinished", *columns])
    for table in tables:
        for line in table.lines:
            cells = [line.cells.get(metric) for metric in metrics]
            numbers = [x for cell in cells for x in ((cell.mean, cell.spread, cell.change) if cell else [None] * 3)]
            names = _inert(table.data), _inert(line.label), table.protocol if line.cells else ""
            writer.writerow(
                [*names, table.n, line.steps, line.nfe, line.seeds, line.diverged, line.unfinished, *numbers]
            )
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
