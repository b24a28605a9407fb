"""usage: imgflow prepare [recipe=NAME] [key=value ...] [out=PREVIEW.png]

Downloads, decodes, audits and caches all that the same `imgflow train` would
need, and trains nothing. After it, the run needs no network. A preview of what
the model will see goes to out=, or else to the cache.

examples:
  imgflow prepare recipe=images data.source=my_pictures out=preview.png
  imgflow prepare recipe=celeba64 data.source=img_align_celeba.zip
"""


def run(arguments: list[str]) -> None:
    from pathlib import Path

    from imgflow.api.outputs import Guard, paths_among
    from imgflow.api.tasks import spec_of
    from imgflow.api.training import configure
    from imgflow.cli.arguments import take_out
    from imgflow.config.combinations import check
    from imgflow.config.recipes import parse_arguments
    from imgflow.runtime.cache import cache_root
    from imgflow.runtime.ranks import launched

    settings, ranks = parse_arguments(arguments), launched()
    out = take_out(settings, "out=preview.png") if "out" in settings else None
    config, origin = configure(None, settings)
    check(config)
    default = Path(cache_root(), "previews", f"{config.identity}.png")
    out = Guard(paths_among(config.settings)).file("out", out, ".png") if out else default
    spec = spec_of(config.general.task)
    task = spec.task(config, ranks, origin)
    if ranks.main:
        found = spec.audit(task, out)
        print("\n".join([f"data        {task.summary}", *found]), flush=True)
    if config.eval.every:
        task.prepare_evaluation()
