"""usage: imgflow tune MODEL steps=N out=DIR [key=value ...]

Fits an N-step solver to a model of images or points, with no retraining, and
saves a model folder that samples with it.

  steps=     network calls a sample, up to 40
  out=       a new folder
  n=         trajectories to fit to (16; more for tiny samples)
  seed=      of their noise
  guidance=  the strength to fit for, which becomes the default

examples:
  imgflow tune google/ddpm-cifar10-32 steps=10 out=ddpm10
  imgflow tune runs/mine steps=5 out=mine5
"""


def run(arguments: list[str]) -> None:
    from imgflow.api.tuning import tune
    from imgflow.cli.arguments import call, one, open_model, split, take_out
    from imgflow.runtime.console import say

    paths, settings = split(arguments)
    name, out = one(paths, "MODEL"), take_out(settings, "out=tuned")
    steps = {"steps": settings.pop("steps")} if "steps" in settings else {}
    context = open_model(name, settings)
    call(tune, settings | steps | {"out": out}, context)
    say(f"Next: {context.model.sample_command(out)}")
