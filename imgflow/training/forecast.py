"""What a run will cost, said before it is spent."""

import time

from imgflow.config.resolve import Config
from imgflow.runtime.console import duration, size_of
from imgflow.runtime.files import free_bytes
from imgflow.training.evaluation import SELECTION_SEED, Evaluation
from imgflow.training.learner import Learner
from imgflow.training.task import Previewing

TIMED_SAMPLES = {"cpu": 8, "cuda": 256}
WORTH_TIMING = 120  # seconds of training, from which a few samples are drawn to time the evaluations


def disk_needed(learner: Learner, model_bytes: int) -> str:
    """While a checkpoint or a model is replaced, the old one and the new one both exist."""
    config, state = learner.config, sum(tensor.nbytes for tensor in learner.tensors().values())
    most = (config.train.keep_checkpoints + 1) * state + (3 if config.eval.every else 2) * model_bytes
    return f"up to {size_of(most)} of checkpoints and models, and {size_of(free_bytes(config.run_dir))} are free"


def samples_to_score(config: Config, step: int, steps: int) -> int:
    """In all the evaluations after `step`."""
    if not (every := config.eval.every):
        return 0
    during = len({*range(every * (step // every + 1), steps, every), steps}) + len(set(config.ema.others) - {1})
    return config.eval.n * (during + config.eval.final_multiple * max(1, len(config.eval.final_steps)))


def time_needed(evaluation: Evaluation, step: int, steps: int, pace: float) -> str:
    """`pace` is the seconds of a step."""
    task, ranks, training = evaluation.task, evaluation.ranks, (steps - step) * pace
    line = f"about {duration(training)} more of training"
    if not (samples := samples_to_score(evaluation.config, step, steps)):
        return line
    if training < WORTH_TIMING or not isinstance(task, Previewing):
        return f"{line}, and the evaluations"
    n, began = TIMED_SAMPLES[ranks.device.type], time.monotonic()
    task.preview(task.model, evaluation.sampling, SELECTION_SEED, n)
    sampling = (time.monotonic() - began) / n * samples / ranks.count
    return f"{line}, and {duration(sampling)} to draw {samples:,} samples for the evaluations"
