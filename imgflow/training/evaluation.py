"""Judging the averaged weights: the validation loss, the score that chooses `best/`, and the final score."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.models.card import Card, model_in
from imgflow.models.trained import Trained
from imgflow.runs.run import Run
from imgflow.runtime.console import say
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.stopping import StopRequest
from imgflow.training.batches import Batches
from imgflow.training.learner import Loss
from imgflow.training.task import Previewing, Scores, Task

VALIDATION_BATCHES = 8
CHEAP_STEPS = 20
# Choosing the best of many scores flatters it, so the final one has other samples: those of `imgflow eval`.
SELECTION_SEED, FINAL_SEED = 2**32 - 1, 0


class Evaluation:
    def __init__(self, task: Task, config: Config, run: Run, ranks: Ranks) -> None:
        self.task, self.config, self.run, self.ranks = task, config, run, ranks

    @property
    def sampling(self) -> Sampling:
        """The model's own, or a cheaper one if that takes many calls of a higher-order solver."""
        sampling = self.task.model.sampling()
        if sampling.solver != "euler":
            sampling = replace(sampling, solver="multistep", steps=min(sampling.steps, CHEAP_STEPS))
        return self.task.model.sampling(steps=self.config.eval.steps) if self.config.eval.steps else sampling

    @torch.no_grad()
    def validation_loss(self, micro_batch: int) -> dict[str, float]:
        """The objective on held-out data, with the same draws every time."""
        if not self.task.held_out:
            return {}
        average, size = self.task.model.denoiser, self.config.train.batch_size
        loss = Loss(average, average, self.config.objective.build())
        count = min(VALIDATION_BATCHES, math.ceil(self.task.held_out / size))
        with Batches(self.task, self.config, self.ranks, "validation", micro_batch) as batches:
            total = torch.stack([loss(micro).total.sum() for index in range(count) for micro in batches(index)]).sum()
        return {"val/loss": sum(self.ranks.gather(total.item())) / (count * size)}

    def select(self, model: Trained, stop: StopRequest) -> Callable[[], tuple[Scores, Path]]:
        """Samples the model as it stands. The result, for the main process's host, scores it and keeps the best."""
        with stop.at_once():
            measure, preview = self.task.score(model, self.sampling, self.config.eval.n, SELECTION_SEED, False)
        kept, selection = model.on_host() if self.ranks.main else model, self.task.selection

        def finish() -> tuple[Scores, Path]:
            scores, step, multiple = measure(), kept.card.step, kept.card.ema_multiple
            samples = preview(self.run.samples(step, multiple))
            self._keep_if_best(kept.with_card(scores=scores))
            line = f"step {step:,}" if multiple == 1 else f"step {step:,}, EMA x{multiple:g}"
            line += f": {selection.metric} {scores[selection.metric]:.4g} (n={scores['n']:,})"
            say(f"{line}. It can't be best/: {why}" if (why := selection.objection(scores)) else line)
            return scores, samples

        return finish

    def previews(self, model: Trained) -> dict[float, Callable[[], tuple[Scores, Path]]]:
        """In place of an evaluation, in a run that has none."""
        if self.config.eval.every or not (self.ranks.main and isinstance(self.task, Previewing)):
            return {}
        draw, stem = self.task.preview(model, self.sampling, SELECTION_SEED), self.run.samples(model.card.step)
        return {1.0: lambda: ({}, draw(stem))}

    def _keep_if_best(self, model: Trained) -> None:
        """`best/` itself remembers the score to beat."""
        metric, higher_is_better, _ = self.task.selection
        new, best = model.card.scores[metric], self.run.best
        if not math.isfinite(new) or self.task.selection.objection(model.card.scores):
            return
        if best is None or (new > best.scores[metric] if higher_is_better else new < best.scores[metric]):
            model.save(self.run.path / "best")

    def final_scores(self) -> list[Scores]:
        settings = self.config.eval
        if not settings.every or not settings.final_multiple:
            return []
        folder = model_in(self.run.path)
        assert folder
        model = type(self.task.model)(Card.read(folder), self.ranks.device, folder)
        model.compiler = self.task.model.compiler
        n = settings.n * settings.final_multiple
        return [
            self.ranks.on_main(self.task.score(model, model.sampling(steps=steps), n, FINAL_SEED, True).scores)
            for steps in settings.final_steps or [settings.steps]
        ]
