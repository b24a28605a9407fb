"""Fits a few-step solver to a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

from imgflow.config.values import Help
from imgflow.flow.fitted import fit_solver, record
from imgflow.flow.model import Time
from imgflow.flow.solvers import GRIDS
from imgflow.models.trained import Trained, finite
from imgflow.runtime.console import Progress, say
from imgflow.training.spec import ModelContext, Seed, Writes

FINE_STEPS = 80
FIT_SEED = 2**31  # far from the seeds that people sample with
VALUES_TO_FIT, MIN_PATHS = 8192, 16


@torch.no_grad()
def tune(
    context: ModelContext[Trained],
    out: Annotated[Path, Writes(folder=True)],
    steps: Annotated[int, Help("Say how many network calls a sample may take.", least=1, most=FINE_STEPS // 2)],
    n: Annotated[int | None, Help("", least=1)] = None,
    seed: Seed = FIT_SEED,
) -> None:
    """Saves the model to `out`, with the fitted solver as its default."""
    model, sampling = context.model, context.sampling
    model.require_field("Fitting a solver")
    if not context.ranks.main:
        return
    rows = range(n or max(MIN_PATHS, VALUES_TO_FIT // model.noise(seed, range(1)).numel()))
    velocity = model.for_job(sampling, len(rows)).velocity_of(rows, sampling.guidance)
    grid = GRIDS["uniform" if sampling.grid == "dyadic" else sampling.grid](FINE_STEPS)
    with Progress("fitting", None, "call") as progress:

        def watched(x: Tensor, t: Time, d: Time) -> Tensor:
            progress.advance()
            return torch.as_tensor(velocity(x, t, d))

        paths = record(watched, model.noise(seed, rows).to(model.device), grid)
        finite(paths.states)
        solver, error = fit_solver(watched, paths, steps)
    defaults = asdict(sampling) | {"solver": "fitted", "steps": steps}
    model.with_card(fitted=asdict(solver), scores={}, sampling=defaults).save_into(out)
    say(f"In {steps} steps, the {len(rows)} samples of the fit end {error:.4f} (RMS) from those of {FINE_STEPS} steps.")
