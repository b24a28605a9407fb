"""One invocation of training, from taking the run's folder to saying how it went."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch

from imgflow.config.combinations import check
from imgflow.config.recipes import flatten, nest
from imgflow.config.resolve import Config
from imgflow.errors import Interrupted, UserError
from imgflow.models.card import model_in
from imgflow.runs.run import FINAL_KEYS, Run
from imgflow.runtime.console import say
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import derive
from imgflow.training.batches import Pairings, check_divisible
from imgflow.training.forecast import disk_needed
from imgflow.training.loop import Trainer
from imgflow.training.task import Task


def run_job(config: Config, make_task: Callable[[Config], Task], ranks: Ranks, pairings: Pairings | None = None) -> Run:
    began, run = time.monotonic(), Run(config.run_dir)
    check(config)
    check_divisible(config.train.batch_size, ranks.count)
    if config.train.cuda_graph and ranks.count > 1:
        raise UserError("A CUDA graph is for one process. With several, set train.cuda_graph=false.")
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(run.locked(config)))
        config = run.reconcile(config)
        torch.manual_seed(derive(config.general.seed, "weights"))
        task = make_task(config)
        run.check_data(task.fingerprint)
        if ranks.on_main(lambda: _is_done(run, config)):
            ranks.on_main(lambda: run.write_config(config, task.fingerprint))  # its data may have moved
            say(f"{run} has finished. Raise train.steps to go on.")
            return run
        earlier_steps = run.settings["train.steps"]
        if config.eval.every:
            task.prepare_evaluation()
        trainer = None
        try:
            trainer = Trainer(config, task, run, ranks, began)
            say("\n".join([_plan(trainer), *_change_of_rate(trainer, earlier_steps)]))
            trainer.train(pairings)
        except torch.OutOfMemoryError as error:
            raise UserError(_out_of_memory(trainer)) from error
        except Interrupted:
            assert trainer
            raise Interrupted(f"Stopped and saved at step {trainer.step:,}. The same command resumes {run}.") from None
        say(_outcome(trainer))
    return run


def _is_done(run: Run, config: Config) -> bool:
    """One that has lost its models, or is asked for another final score, ends again from its last checkpoint."""
    if not (run.status == "finished" and model_in(run.path)):
        return False
    stored, now = run.settings, flatten(nest(config.settings))
    return all(stored[key] == now[key] for key in ("train.steps", *(FINAL_KEYS if config.eval.every else ())))


def _change_of_rate(trainer: Trainer, earlier_steps: int | None) -> Iterator[str]:
    if trainer.step and trainer.steps and earlier_steps and trainer.steps != earlier_steps:
        before, now = (trainer.learner.learning_rate(trainer.step, steps) for steps in (earlier_steps, trainer.steps))
        if now != before:
            yield (
                f"The learning rate falls over the end of a run, so the new length takes it from {before:.3g} to "
                f"{now:.3g} at once. It then falls to 0 at step {trainer.steps:,}. The scores may get worse first, "
                "and best/ is kept until one is better."
            )


def _out_of_memory(trainer: Trainer | None) -> str:
    if trainer is None or (trainer.micro_batch == 1 and _cannot_recompute(trainer.config)):
        return "The model and its optimizer don't fit into the device's memory. Choose a smaller model."
    half = trainer.micro_batch // 2
    cure = f"train.micro_batch={half}" if half else "train.gradient_checkpointing=true"
    return f"Out of memory with {trainer.micro_batch} samples at once. Run the same command with {cure}."


def _cannot_recompute(config: Config) -> bool:
    return config.train.gradient_checkpointing or config.objective.build().differentiates_network


def _plan(trainer: Trainer) -> str:
    config, learner, ranks = trainer.config, trainer.learner, trainer.ranks
    parameters = sum(weight.numel() for weight in learner.denoiser.parameters())
    length = f"{trainer.steps:,} steps" if trainer.steps else f"{config.train.minutes:g} minutes"
    selection = f"by {trainer.task.selection.metric}, every {config.eval.every:,} steps"
    compiled = ", compiled" if learner.compiler.on else ""
    return "\n".join(
        [
            f"run       {trainer.run}" + (f", resumed at step {trainer.step:,}" if trainer.step else ""),
            f"data      {trainer.task.summary}",
            f"model     {config.model.name}, {parameters:,} parameters, predicts {config.general.parametrization}",
            f"training  {config.objective.name}, {config.coupling.name} coupling, {config.optimizer.name}, "
            f"{length} at batch {config.train.batch_size}",
            f"hardware  {ranks.count} x {ranks.device.type}, {learner.precision}{compiled}, "
            f"{trainer.micro_batch} samples at once",
            f"best/     {selection if config.eval.every else 'none: evaluation is off'}",
            f"disk      {disk_needed(learner, trainer.task.model.saved_bytes)}",
        ]
    )


def _outcome(trainer: Trainer) -> str:
    run, metric, lines = trainer.run, trainer.task.selection.metric, []
    if trainer.step != trainer.steps:
        lines.append(f"Reached train.max_minutes at step {trainer.step:,}. The same command resumes the run.")
    if skipped := trainer.monitor.totals.skipped:
        lines.append(f"{skipped} steps were skipped, because their gradient was not finite.")
    if best := run.best:
        average = f", with EMA x{best.ema_multiple:g}" if best.ema_multiple != 1 else ""
        lines.append(f"Best {metric}: {best.scores[metric]:.4g}, at step {best.step:,}{average}.")
    elif trainer.config.eval.every and trainer.step == trainer.steps:
        lines.append("No checkpoint could be best/, so the run stands for its last/. See the evaluations above.")
    for scores in (run.result or {}).get("scores", []) if trainer.step == trainer.steps else []:
        lines.append(
            "Final: " + ", ".join(f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in scores.items())
        )
    return "\n".join([*lines, f"Next: {trainer.task.model.sample_command(run.path)}"])
