"""The training loop."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from imgflow.config.resolve import Config
from imgflow.errors import Diverged, Interrupted, UserError
from imgflow.models.card import trained_steps
from imgflow.models.trained import Trained
from imgflow.runs.checkpoints import Checkpoints, progress_of, restore
from imgflow.runs.journal import Journal
from imgflow.runs.run import CONFIG, Run
from imgflow.runtime.background import Background
from imgflow.runtime.console import Progress, say
from imgflow.runtime.hardware import arithmetic
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.stopping import StopRequest
from imgflow.training.batches import Batches, Pairings
from imgflow.training.diagnostics import diagnose
from imgflow.training.evaluation import Evaluation
from imgflow.training.forecast import time_needed
from imgflow.training.learner import Learner
from imgflow.training.memory import choose_micro_batch
from imgflow.training.monitor import Monitor, Totals
from imgflow.training.task import Scores, Task

BATCHES_AHEAD = 3
MAX_PENDING_STEPS = 1000
MAX_SKIPPED_IN_A_ROW = 20
TIMED_SHARE = 0.1  # of `train.minutes`, over which the speed is measured
UNTIMED_STEPS = 5  # the first ones compile
FORECAST_SECONDS = 3  # of further steps, from which the banner's last line is made


class Trainer:
    """Each step ends in the same order: checkpoint, `last/`, evaluation, `best/`, line of the log.

    A run that is killed anywhere in between finds the line missing when it resumes, and ends the step again.
    The main process writes and scores in the background, in that order, from copies on the host.
    """

    def __init__(self, config: Config, task: Task, run: Run, ranks: Ranks, began: float) -> None:
        self.config, self.task, self.run, self.ranks, self.began = config, task, run, ranks, began
        self.learner = Learner(config, task.model, ranks)
        self.micro_batch = choose_micro_batch(self.learner.loss, task, config, ranks, self.learner.compiler.on)
        self.evaluation = Evaluation(task, config, run, ranks)
        self.checkpoints, self.stop, self.background = Checkpoints(run.path), StopRequest(), Background()
        self.journal: Journal | None = None  # the main process's
        self.step, elapsed, totals = 0, 0.0, Totals()
        if newest := ranks.on_main(self.checkpoints.newest_whole):
            progress = progress_of(newest)
            run.check_own(newest, progress.get("run"))
            restore(newest, self.learner.tensors())
            if scaling := progress.get("scaler"):
                self.learner.scaler.load_state_dict(scaling)
            self.step, elapsed, totals = progress["step"], progress["elapsed"], Totals(**progress["totals"])
        elif run.started:
            command = shlex.join([f"recipe={run.path / CONFIG}", f"init_from={run}", f"run_dir={run}-continued"])
            raise UserError(
                f"{run} has no whole checkpoint left. Restore one from a copy, or go on from its averaged weights: "
                f"imgflow train {command}"
            )
        if best := run.best:
            run.check_own(run.path / "best", best.run)
        if self.steps and self.steps < self.step:
            raise UserError(f"{run.path} is already at step {self.step}, past train.steps={self.steps}.")
        self.monitor = Monitor(ranks, config.train.batch_size, self.learner.settings.clip, totals)
        self.first_step, self.settled, self.has_forecast = self.step, (self.step, elapsed), False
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
        with self.stop, ExitStack() as stack, arithmetic(self.learner.precision, self.ranks.device):
            self.identity = self.ranks.on_main(lambda: self._open(stack))
            stack.enter_context(closing(self.background))
            how = self.micro_batch, BATCHES_AHEAD, pairings, self.learner.compiler
            batches = stack.enter_context(Batches(self.task, self.config, self.ranks, "train", *how))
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
                    return self._wait()
            self._wait()
            with self.stop.at_once():
                scores = self.evaluation.final_scores()
            self.ranks.on_main(lambda: self.run.write_result("finished", self.step, scores))

    def _open(self, stack: ExitStack) -> str:
        self.run.reopen()
        self.run.write_config(self.config, self.task.fingerprint)
        self.journal = stack.enter_context(closing(Journal(self.run.path, self.step)))
        return self.run.identity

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
        failed, signalled, out_of_time, save, timed = self.ranks.any(
            [
                self.background.failed,
                self.stop.made,
                bool(train.max_minutes and now - self.began > 60 * train.max_minutes),
                now - self.saved_at > 60 * train.checkpoint_minutes,
                bool(not self.steps and train.minutes and self.elapsed > 60 * train.minutes * TIMED_SHARE),
            ]
        )
        if failed:
            self._wait()
        if timed and self.step > self.settled[0]:
            self._fix_length()
        self._forecast()
        last = self.step == self.steps
        pause = signalled or (out_of_time and not last)
        save = save or pause or last or self._due(train.checkpoint_every) or self._evaluation_due()
        if save or self._line_due() or len(self.monitor.pending) >= MAX_PENDING_STEPS:
            self._collect()
            if save:
                self._save()
            if signalled:
                self._wait()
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

    @property
    def _pace(self) -> float:
        return (self.elapsed - self.settled[1]) / (self.step - self.settled[0])

    def _forecast(self) -> None:
        is_timed = self.step > self.settled[0] and self.elapsed - self.settled[1] > FORECAST_SECONDS
        if self.ranks.main and self.steps and is_timed and not self.has_forecast:
            self.has_forecast = True
            say(f"time      {time_needed(self.evaluation, self.step, self.steps, self._pace)}")

    def _fix_length(self) -> None:
        def steps_that_fit() -> int:
            steps = self.step + max(1, int((60 * (self.config.train.minutes or 0) - self.elapsed) / self._pace))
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
            self._wait()
            self.ranks.on_main(lambda: self.run.write_result("diverged", self.step, []))
            raise Diverged(
                f"{self.run.path} diverged: the gradient was not finite in the {totals.skipped_in_a_row} steps up "
                f"to {self.step}. Earlier models in it are kept. Start again with a lower optimizer.lr."
            )

    @property
    def _model(self) -> Trained:
        step_sizes = trained_steps(self.config, self.step / self.steps if self.steps else 0.0)
        return self.task.model.with_card(run=self.identity, step=self.step, step_sizes=step_sizes)

    def _wait(self) -> None:
        self.ranks.on_main(self.background.wait)

    def _save(self) -> None:
        self._wait()  # so that the host holds one copy at most
        if self.ranks.main:
            progress = {"step": self.step, "elapsed": self.elapsed, "totals": asdict(self.monitor.totals)}
            progress |= {"run": self.identity, "scaler": self.learner.scaler.state_dict()}
            keep = self.config.train.keep_checkpoints
            tensors = {name: tensor.to("cpu", copy=True) for name, tensor in self.learner.tensors().items()}
            self.background.submit(lambda: self.checkpoints.save(tensors, progress, keep))
        self._save_last()
        self.saved_at = time.monotonic()

    def _save_last(self) -> None:
        if self.ranks.main:
            model = self._model.on_host()
            self.background.submit(lambda: model.save(self.run.path / "last"))

    def _report(self) -> None:
        train, tags = self.config.train, dict[str, Any]()
        evaluate, last = self._evaluation_due(), self.step == self.steps
        if evaluate or last or self._due(train.validate_every):
            tags |= self.evaluation.validation_loss(self.micro_batch)
        if self._due(train.diagnose_every):
            loss = self.learner.loss
            tags |= self.ranks.on_main(lambda: diagnose(loss, self.task, self.config, self.step, self.micro_batch))
        evaluations = {1.0: self.evaluation.select(self._model, self.stop)} if evaluate else {}
        if train.validate_every and (last or self._due(train.validate_every)):
            evaluations |= self.evaluation.previews(self._model)
        for multiple in (other for other in self.config.ema.others if evaluate and last and other != 1):
            with self.learner.ema.in_place(multiple):
                evaluations[multiple] = self.evaluation.select(self._model.with_card(ema_multiple=multiple), self.stop)
        self._write(tags, evaluations)
        self.monitor.restart()

    def _write(self, tags: dict[str, Any], evaluations: Mapping[float, Callable[[], tuple[Scores, Path]]] = {}) -> None:
        if not (journal := self.journal):
            return
        step, elapsed, metric = self.step, self.elapsed, self.task.selection.metric
        line = self.monitor.tags() | {"train/lr": self.learner.learning_rate(step, self.steps)} | tags
        self.progress.note = f"loss {line['train/loss']:.4g}, {line['train/samples_per_s']:,.1f} samples/s"

        def write() -> None:
            results = {multiple: finish() for multiple, finish in evaluations.items()}
            scores, samples = results.pop(1.0, ({}, None))
            line.update({f"eval/{name}": value for name, value in scores.items()})
            line.update({f"ema/{metric}_x{multiple:g}": found[metric] for multiple, (found, _) in results.items()})
            journal.write(step, elapsed, line, samples)

        self.background.submit(write)
