"""usage: imgflow report RUN... out=FILE.html

Writes one self-contained page, and its table as FILE.csv. A RUN may also be a
study, or a folder of runs. Runs that differ only in their seed are one row, and
the first row is the baseline.

examples:
  imgflow report runs/mine out=report.html
  imgflow report runs/table1 out=table1.html
  imgflow report runs/baseline runs/new out=comparison.html
"""

from pathlib import Path

from imgflow.errors import UserError


def run(arguments: list[str]) -> None:
    from imgflow.cli.arguments import split, take_out
    from imgflow.config.values import convert_all
    from imgflow.report.page import write_report
    from imgflow.runtime.console import say

    paths, settings = split(arguments)
    convert_all({}, {key: value for key, value in settings.items() if key != "out"}, also=["out"])
    if not paths:
        raise UserError("Name the runs to report on, as in `imgflow report runs/mine out=report.html`.")
    written = write_report([Path(path).expanduser() for path in paths], take_out(settings, "out=report.html"))
    say(f"Wrote {' and '.join(map(str, written))}")
