"""Judging the averaged weights: the validation loss, the score that chooses `best/`, and the final score."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.training.batches import Batches
from imgflow.training.card import Card, model_in
from imgflow.training.learner import Loss
from imgflow.training.ranks import Ranks
from imgflow.training.run import Run
from imgflow.training.task import Scores, Task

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
    def validation_loss(self) -> dict[str, float]:
        """The objective on held-out data, with the same draws every time."""
        if not self.task.held_out:
            return {}
        average, size = self.task.model.denoiser, self.config.train.batch_size
        loss = Loss(average, average, self.config.objective.build())
        count = min(VALIDATION_BATCHES, math.ceil(self.task.held_out / size))
        with Batches(self.task, self.config, self.ranks, "validation") as batches:
            total = torch.stack([loss(micro).sum() for index in range(count) for micro in batches(index)]).sum()
        return {"val/loss": sum(self.ranks.gather(total.item())) / (count * size)}

    def score(self) -> Scores:
        return self.task.score(self.task.model, self.sampling, self.config.eval.n, SELECTION_SEED, False)

    def preview(self, step: int) -> Path:
        return self.task.preview(self.run.path / "samples" / f"step-{step:09d}")

    def keep_if_best(self, scores: Scores) -> None:
        """`best/` itself remembers the score to beat."""
        metric, higher_is_better = self.task.selection
        new, best, model = scores[metric], self.run.best, self.task.model
        if not math.isfinite(new):
            return
        if best is None or (new > best.scores[metric] if higher_is_better else new < best.scores[metric]):
            model.card.scores = scores
            model.save(self.run.path / "best")
            model.card.scores = {}

    def final_scores(self) -> list[Scores]:
        settings = self.config.eval
        if not settings.every or not settings.final_multiple:
            return []
        folder = model_in(self.run.path)
        assert folder
        model = self.task.model.open(folder, Card.read(folder), self.ranks.device)
        return [
            self.task.score(model, model.sampling(steps=steps), settings.n * settings.final_multiple, FINAL_SEED, True)
            for steps in settings.final_steps or [settings.steps]
        ]
