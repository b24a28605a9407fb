"""The curves of one data set's rows, as a picture."""

import io
import math
from collections import defaultdict
from statistics import fmean

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from imgflow.api.tasks import spec_of
from imgflow.report.runs import Entry, Row

OVER_STEPS = ("train/loss", "val/loss", "train/grad_norm", "train/grad_norm_cv")
OVER_TIME = {
    "loss_by_t/": "loss by t",
    "diagnostics/grad_norm_t": "gradient norm by t",
    "diagnostics/grad_norm_cv_t": "its coefficient of variation by t",
    "diagnostics/variance_t": "Var(x0 | x_t) by t",
}
COLUMNS = 4
Curve = dict[float, float]


def colour(index: int) -> str:
    return to_hex(colormaps["tab20"](2 * index % 20 + index // 10 % 2))


def draw_curves(rows: list[Row]) -> bytes | None:
    """A PNG. Each curve is a row's mean over its seeds."""
    scores = [f"eval/{name}" for name in spec_of(rows[0].entries[0].settings["task"]).curves]
    # Scores of different protocols share no axis.
    protocols = {line.get("eval/protocol") for row in rows for entry in row.entries for line in entry.log} - {None}
    tags = OVER_STEPS if len(protocols) > 1 else (*scores, *OVER_STEPS)
    panels = {tag: [_mean([_over_steps(entry, tag) for entry in row.entries]) for row in rows] for tag in tags}
    for prefix, title in OVER_TIME.items():
        panels[title] = [_mean([_over_time(entry, prefix) for entry in row.entries]) for row in rows]
    panels = {title: curves for title, curves in panels.items() if any(len(curve) > 1 for curve in curves)}
    if not panels:
        return None
    height = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(3.1 * COLUMNS, 2.4 * height), dpi=110, layout="constrained")
    for position, (title, curves) in enumerate(panels.items(), 1):
        _draw(figure.add_subplot(height, COLUMNS, position), title, curves)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def _draw(axes: Axes, title: str, curves: list[Curve]) -> None:
    for index, curve in enumerate(curves):
        axes.plot(list(curve), list(curve.values()), color=colour(index), lw=1.2, marker="." if len(curve) < 12 else "")
    values = [value for curve in curves for value in curve.values()]
    if min(values) > 0 and max(values) > 10 * min(values):
        axes.set_yscale("log")
    axes.set_title(title, fontsize=10)
    axes.set_xlabel("step" if "/" in title else "t (1 is noise)", fontsize=8)
    axes.tick_params(which="both", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _over_steps(entry: Entry, tag: str) -> Curve:
    return {line["step"]: line[tag] for line in entry.log if line.get(tag) is not None}


def _over_time(entry: Entry, prefix: str) -> Curve:
    """From the last line that has it. A bin is drawn at its middle."""
    for line in reversed(entry.log):
        tags = {tag.removeprefix(prefix): v for tag, v in line.items() if tag.startswith(prefix) and v is not None}
        if tags:
            return {fmean(map(float, time.split("-"))): value for time, value in tags.items()}
    return {}


def _mean(curves: list[Curve]) -> Curve:
    values = defaultdict(list)
    for curve in curves:
        for x, y in curve.items():
            values[x].append(y)
    return {x: fmean(values[x]) for x in sorted(values)}
