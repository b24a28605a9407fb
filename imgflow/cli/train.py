"""usage: imgflow train [recipe=NAME] [key=value ...] [--multirun]

Trains a recipe. The same command resumes its run, and so does run_dir=DIR alone.
A recipe may be a YAML file of your own. With --multirun, values such as
seed=0,1,2 are swept, as a study.

examples:
  imgflow train
  imgflow train recipe=images data.source=my_pictures data.size=64
  imgflow train recipe=images data.source=my_pictures condition=upscale
  imgflow train recipe=fields data.source=simulations.h5
  imgflow train recipe=points data.source=table.csv
  imgflow train recipe=cifar10 train.max_minutes=230
  imgflow train recipe=points objective=unrolled objective.window=3
  imgflow train recipe=points coupling=ot,independent seed=0,1,2 --multirun
"""

from collections.abc import Callable, Iterator

from imgflow.api.tasks import TASKS, spec_of
from imgflow.config.choices import MENUS
from imgflow.config.recipes import names_in, parse_arguments
from imgflow.config.schema import Ema, General, Muon, Train
from imgflow.config.values import REQUIRED, options_of


def run(arguments: list[str]) -> None:
    from imgflow.api.training import train
    from imgflow.cli.study import carry_out, take_schedule
    from imgflow.study.plan import plan_sweep

    words = [word for word in arguments if word not in ("--multirun", "-m")]
    settings = parse_arguments(words)
    if words == arguments:
        train(None, settings)
    else:
        how = take_schedule(settings)
        carry_out(plan_sweep(settings), *how)


def usage() -> str:
    lines = [
        __doc__,
        f"recipes: {', '.join(names_in('recipe'))}",
        "",
        "keys, with the defaults that a recipe may change:",
    ]
    lines += [*_keys("", General), *_keys("train.", Train), *_keys("ema.", Ema)]
    lines += ["  optimizer=adamw|muon", *_keys("optimizer.", Muon)]
    for section in ("objective", "coupling", "times", "schedule"):
        for name, kind in MENUS[section].entries.items():
            lines.append(f"  {section}={name}: {', '.join(f'.{n}={o.default}' for n, o in options_of(kind).items())}")
    for task in sorted(TASKS):
        schema = spec_of(task).model.schema
        lines += ["", f"for {task}:", f"  model={'|'.join(schema.models.entries)}"]
        lines += _keys("model.", next(iter(schema.models.entries.values())))
        for section in ("condition", "align"):
            for name, kind in list(schema.menus[section].entries.items())[1:]:
                lines += [f"  {section}={name}", *_keys(f"{section}.", kind)]
        for section in ("data", "sample", "eval"):
            lines += _keys(f"{section}.", schema.sections[section])
    return "\n".join(lines)


def _keys(prefix: str, kind: Callable[..., object]) -> Iterator[str]:
    for name, option in options_of(kind).items():
        default = "" if option.default in (None, REQUIRED) else str(option.default).lower()
        choices = f" ({', '.join(option.choices)})" if option.choices else ""
        yield f"  {f'{prefix}{name}={default}':38} {option.help.text}{choices}"
