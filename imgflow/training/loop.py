"""The training loop."""

import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from imgflow.config.resolve import Config
from imgflow.errors import Diverged, Interrupted, UserError
from imgflow.runs.checkpoints import Checkpoints, restore
from imgflow.runs.journal import Journal
from imgflow.runs.run import Run
from imgflow.runtime.console import Progress, say
from imgflow.runtime.hardware import tf32
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.stopping import StopRequest
from imgflow.training.batches import Batches, Pairings
from imgflow.training.diagnostics import diagnose
from imgflow.training.evaluation import Evaluation
from imgflow.training.learner import Learner
from imgflow.training.memory import choose_micro_batch
from imgflow.training.monitor import Monitor, Totals
from imgflow.training.task import Task

BATCHES_AHEAD = 3
MAX_PENDING_STEPS = 1000
MAX_SKIPPED_IN_A_ROW = 20
TIMED_SHARE = 0.1  # of `train.minutes`, over which the speed is measured
UNTIMED_STEPS = 5  # the first ones compile


class Trainer:
    """Each step ends in the same order: checkpoint, `last/`, evaluation, `best/`, line of the log.

    A run that is killed anywhere in between finds the line missing when it resumes, and ends the step again.
    """

    def __init__(self, config: Config, task: Task, run: Run, ranks: Ranks, began: float) -> None:
        self.config, self.task, self.run, self.ranks, self.began = config, task, run, ranks, began
        self.learner = Learner(config, task.model, ranks)
        self.micro_batch = choose_micro_batch(self.learner.loss, task, config, ranks)
        self.evaluation = Evaluation(task, config, run, ranks)
        self.checkpoints, self.stop = Checkpoints(run.path), StopRequest()
        self.journal: Journal | None = None  # the main process's
        self.step, elapsed, totals = 0, 0.0, Totals()
        if newest := ranks.on_main(self.checkpoints.newest_whole):
            progress = restore(newest, self.learner.state())
            self.step, elapsed, totals = progress["step"], progress["elapsed"], Totals(**progress["totals"])
        elif run.started:
            raise UserError(f"{run.path} has no checkpoint left. Go on in a new run_dir, with init_from={run.path}.")
        if self.steps and self.steps < self.step:
            raise UserError(f"{run.path} is already at step {self.step}, past train.steps={self.steps}.")
        self.monitor = Monitor(ranks, config.train.batch_size, self.learner.settings.clip, totals)
        self.first_step, self.settled = self.step, (self.step, elapsed)
        self.saved_at = self.timed_from = time.monotonic()
        self.zero = self.saved_at - elapsed

    @property
    def steps(self) -> int | None:
        """The run's length, which is unknown at first if it was given in minutes."""
        return self.config.train.steps

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.zero

    def train(self, pairings: Pairings | None = None) -> None:
        with ExitStack() as stack, self.stop, tf32(True):
            self.ranks.on_main(lambda: self._open(stack))
            batches = Batches(self.task, self.config, self.ranks, "train", self.micro_batch, BATCHES_AHEAD, pairings)
            stack.enter_context(batches)
            self.progress = stack.enter_context(Progress("training", self.steps, "step", self.step))
            if self.step:
                self._end_resumed_step()
            self.timed_from = time.monotonic()
            while self.step != self.steps:
                self.step += 1
                micro_batches = batches(self.step - 1, self.step / self.steps if self.steps else 0.0)
                self.monitor.pending.append(self.learner.step(self.step, self.steps, micro_batches))
                self.progress.advance()
                if not self._end_step():
                    return
            with self.stop.at_once():
                scores = self.evaluation.final_scores()
            self.ranks.on_main(lambda: self.run.write_result("finished", self.step, scores))

    def _open(self, stack: ExitStack) -> None:
        self.run.reopen()
        self.run.write_config(self.config, self.task.fingerprint)
        self.journal = stack.enter_context(closing(Journal(self.run.path, self.step)))

    def _due(self, every: int) -> bool:
        return bool(every) and self.step % every == 0

    def _evaluation_due(self) -> bool:
        return bool(self.config.eval.every) and (self._due(self.config.eval.every) or self.step == self.steps)

    def _line_due(self) -> bool:
        train = self.config.train
        intervals = (train.log_every, train.validate_every, train.diagnose_every, self.config.eval.every)
        return self.step == self.steps or any(map(self._due, intervals))

    def _end_step(self) -> bool:
        """Returns whether to go on. All processes agree on what the clock and the signals ask for."""
        train, now = self.config.train, time.monotonic()
        if self.step <= self.first_step + UNTIMED_STEPS:
            self.settled = self.step, self.elapsed
        signalled, out_of_time, save, timed = self.ranks.any(
            [
                self.stop.made,
                bool(train.max_minutes and now - self.began > 60 * train.max_minutes),
                now - self.saved_at > 60 * train.checkpoint_minutes,
                bool(not self.steps and train.minutes and self.elapsed > 60 * train.minutes * TIMED_SHARE),
            ]
        )
        if timed and self.step > self.settled[0]:
            self._fix_length()
        last = self.step == self.steps
        pause = signalled or (out_of_time and not last)
        save = save or pause or last or self._due(train.checkpoint_every) or self._evaluation_due()
        if save or self._line_due() or len(self.monitor.pending) >= MAX_PENDING_STEPS:
            self._collect()
            if save:
                self._save()
            if signalled:
                raise Interrupted
            if self._line_due():
                self._report()
            elif pause:
                self._write({"paused": True})
            self.timed_from = time.monotonic()
        return not pause

    def _end_resumed_step(self) -> None:
        self._save_last()
        if self.ranks.on_main(lambda: self.journal is not None and self.journal.last_step == self.step):
            self.monitor.restart()
        elif self._line_due():
            self._report()

    def _fix_length(self) -> None:
        def steps_that_fit() -> int:
            pace = (self.elapsed - self.settled[1]) / (self.step - self.settled[0])
            steps = self.step + max(1, int((60 * (self.config.train.minutes or 0) - self.elapsed) / pace))
            self.run.write_config(self.config.with_steps(steps), self.task.fingerprint)
            return steps

        self.progress.total = steps = self.ranks.on_main(steps_that_fit)
        self.config = self.config.with_steps(steps)
        say(f"{self.config.train.minutes:g} minutes are {steps:,} steps here.")

    def _collect(self) -> None:
        self.monitor.collect()
        totals = self.monitor.totals
        totals.seconds += time.monotonic() - self.timed_from
        if totals.skipped_in_a_row >= min(MAX_SKIPPED_IN_A_ROW, (self.steps or 10**9) // 2 + 1):
            self._write({})
            self.ranks.on_main(lambda: self.run.write_result("diverged", self.step, []))
            raise Diverged(
                f"{self.run.path} diverged: the gradient was not finite in the {totals.skipped_in_a_row} steps up "
                f"to {self.step}. Earlier models in it are kept. Start again with a lower optimizer.lr."
            )

    def _save(self) -> None:
        progress = {"step": self.step, "elapsed": self.elapsed, "totals": asdict(self.monitor.totals)}
        keep = self.config.train.keep_checkpoints
        self.ranks.on_main(lambda: self.checkpoints.save(self.learner.state(), progress, keep))
        self._save_last()
        self.saved_at = time.monotonic()

    def _save_last(self) -> None:
        self.ranks.on_main(lambda: self.task.model.with_card(step=self.step).save(self.run.path / "last"))

    def _report(self) -> None:
        train, tags = self.config.train, dict[str, Any]()
        evaluate, last = self._evaluation_due(), self.step == self.steps
        if evaluate or last or self._due(train.validate_every):
            tags |= self.evaluation.validation_loss(self.micro_batch)
        if self._due(train.diagnose_every):
            loss = self.learner.loss
            tags |= self.ranks.on_main(lambda: diagnose(loss, self.task, self.config, self.step, self.micro_batch))
        samples, metric = None, self.task.selection.metric
        if evaluate:
            scores, samples = self.evaluation.select(self.step, self.stop)
            tags |= {f"eval/{name}": value for name, value in scores.items()}
        for multiple in self.config.ema.others if evaluate and last else ():
            with self.learner.ema.in_place(multiple):
                tags[f"ema/{metric}_x{multiple:g}"] = self.evaluation.select(self.step, self.stop, multiple)[0][metric]
        self._write(tags, samples)
        self.monitor.restart()

    def _write(self, tags: dict[str, Any], samples: Path | None = None) -> None:
        def write() -> None:
            assert self.journal
            line = self.monitor.tags() | {"train/lr": self.learner.learning_rate(self.step, self.steps)} | tags
            self.journal.write(self.step, self.elapsed, line, samples)
            self.progress.note = f"loss {line['train/loss']:.4g}, {line['train/samples_per_s']:,.1f} samples/s"

        self.ranks.on_main(write)
