"""Finds the command, and turns what stops it into one message and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from imgflow.errors import Diverged, UserError, suggest

COMMANDS = {
    "train": "train a recipe, or resume its run",
    "sample": "draw images, points or text from a model",
    "eval": "score a model, or samples on disk",
    "prepare": "download, decode, audit and cache the data",
    "tune": "fit a few-step solver to a model",
    "study": "run a table of settings and seeds",
    "report": "write one HTML page for runs or a study",
}
MISTAKE, DIVERGED, UNFINISHED = 2, 3, 75
QUIET_LIBRARIES = {
    "TRANSFORMERS_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
HELP = """\
usage: imgflow COMMAND [key=value ...]

Train, sample and evaluate flow-matching models.

{commands}

examples:
  imgflow train
  imgflow train recipe=images data.source=my_pictures
  imgflow sample runs/mine out=grid.png
  accelerate launch --multi_gpu -m imgflow train recipe=cifar10

`imgflow COMMAND --help` says more. The exit status is 2 after a mistake, 3 if
training diverged, and 75 if a signal left it unfinished."""


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(HELP.format(commands="\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for variable, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(variable, value)
    warnings.filterwarnings("ignore", module=r"(torch|diffusers|transformers|accelerate|huggingface_hub|joblib)\b")
    try:
        return _run(name, rest)
    except (UserError, OSError) as error:
        return _stop(f"error: {error}", MISTAKE)
    except Diverged as error:
        return _stop(str(error), DIVERGED)
    except KeyboardInterrupt as error:
        return _stop(str(error) or "Stopped.", UNFINISHED)


def _run(name: str, arguments: list[str]) -> int:
    if name not in COMMANDS:
        raise UserError(f"{name} is not a command. {suggest(name, COMMANDS)}")
    command = import_module(f"imgflow.cli.{name}")
    if {"-h", "--help"} & set(arguments):
        print(command.usage() if hasattr(command, "usage") else command.__doc__)
        return 0
    from imgflow.runtime.ranks import leave

    command.run(arguments)
    leave()
    return 0


def _stop(message: str, status: int) -> int:
    # Each process says it, since the launcher may end the first one before it has spoken.
    print(f"imgflow: {message}", file=sys.stderr)
    return status
