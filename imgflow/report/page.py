"""The page. Pictures are embedded, nothing is fetched, and users' text is escaped."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from imgflow.api.outputs import Guard, paths_among
from imgflow.report.curves import colour, draw_curves
from imgflow.report.runs import Row, collect
from imgflow.report.tables import tabulate, to_csv
from imgflow.runtime.console import say
from imgflow.runtime.files import write_text

BESIDE = {
    "nearest": "The closest samples, each left of its nearest training picture",
    "statistics": "Histograms and power spectra of the samples and of the data",
}
TABLE_BEGINS = b"data,setting,protocol,n,steps,nfe,"


def write_report(paths: Sequence[Path], out: Path, named: bool = True) -> list[Path]:
    """Writes the page, and the table beside it as CSV. A file that was not `named` replaces only an earlier report."""
    found = collect(paths)
    guard = Guard([path for row in found.rows for entry in row.entries for path in paths_among(entry.settings)])
    out = guard.file("out", out, ".html", ".htm") if named else out
    tables, sections = tabulate(found.rows), []
    for data in dict.fromkeys(row.entries[0].data for row in found.rows):
        rows = [row for row in found.rows if row.entries[0].data == data]
        sections.append(
            {
                "data": data,
                "tables": [table for table in tables if table.data == data],
                "curves": _embedded(draw_curves(rows)),
                "rows": [{"label": row.label, "colour": colour(i), **_samples(row)} for i, row in enumerate(rows)],
                "runs": [(row.label, entry) for row in rows for entry in row.entries],
            }
        )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(found=found, sections=sections)
    written = []
    for path, text, beginning in (
        (out, page, page.partition("<title>")[0].encode()),
        (out.with_suffix(".csv"), to_csv(tables), TABLE_BEGINS),
    ):
        if (named and path == out) or guard.may_write_beside(path, beginning):
            write_text(path, text)
            written.append(path)
        else:
            say(f"{path} is not an earlier report, so it was left alone. `imgflow report` can write to another name.")
    return written


def _samples(row: Row) -> dict[str, Any]:
    file = next((entry.samples for entry in row.entries if entry.samples), None)
    is_picture = file and file.suffix == ".png"
    others = {caption: file.with_name(f"{kind}-{file.name}") for kind, caption in BESIDE.items()} if file else {}
    return {
        "others": {caption: _embedded(path.read_bytes()) for caption, path in others.items() if path.exists()},
        "picture": _embedded(file.read_bytes()) if file and is_picture else None,
        "text": file.read_text("utf-8", "replace") if file and not is_picture else None,
    }


def _embedded(png: bytes | None) -> str | None:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None
