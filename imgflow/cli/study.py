"""usage: imgflow study NAME|FILE.yaml [key=value ...] [out=DIR] [workers=N] [shard=I/N]

Runs a study and writes its report. The same command skips what has finished,
and resumes what has not. Other keys go to every run; a list such as seed=0,1,2
is swept.

  out=      the study's folder (runs/NAME)
  workers=  runs at a time (one a core; one on a GPU)
  shard=    run only part I of N, counted from 0, for a job array

examples:
  imgflow study table1
  imgflow study table5 train.steps=3000 seed=0,1,2 data.source=s_curve
  imgflow study table2 data.source=celeba shard=$SLURM_ARRAY_TASK_ID/7
"""

import re
import shlex

from imgflow.cli.arguments import one, split, take_out
from imgflow.config.recipes import Settings, names_in
from imgflow.config.values import Help, Option
from imgflow.errors import UserError
from imgflow.runtime.console import say
from imgflow.runtime.ranks import launched
from imgflow.study.plan import Plan, plan_study
from imgflow.study.runner import run_study


def usage() -> str:
    return f"{__doc__}\nstudies: {', '.join(names_in('study'))}"


def run(arguments: list[str]) -> None:
    paths, settings = split(arguments)
    name, how = one(paths, "study"), take_schedule(settings)
    folder = take_out(settings, "out=runs/study") if "out" in settings else None
    carry_out(plan_study(name, settings, folder), *how)


def take_schedule(settings: Settings) -> tuple[tuple[int, int], int | None]:
    """Takes `shard` and `workers` out of the settings."""
    shard = re.fullmatch(r"(\d+)/(\d+)", text := settings.pop("shard", "0/1"))
    if not shard or int(shard[1]) >= int(shard[2]):
        raise UserError(f"shard={text} is not valid. Write I/N, with I from 0 to N-1.")
    workers = Option(int | None, None, Help("", least=1)).convert("workers", settings.pop("workers", None))
    return (int(shard[1]), int(shard[2])), workers


def carry_out(plan: Plan, shard: tuple[int, int], workers: int | None) -> None:
    from imgflow.report.page import write_report

    outcomes, page = run_study(plan, shard, workers), plan.folder / "report.html"
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        raise UserError(f"{len(failed)} runs could not be trained. The first: {failed[0].reason}")
    if shard[1] > 1:
        say(f"When all shards have ended: imgflow report {shlex.quote(str(plan.folder))} out={shlex.quote(str(page))}")
    else:
        for path in launched().on_main(lambda: write_report([plan.folder], page, named=False)):
            say(f"Wrote {path}")
