"""The unrolling paper's diagnostics. They have their own batches and touch no gradient, so training can't tell."""

import math

import torch
from torch import Tensor

from imgflow.config.resolve import Config
from imgflow.flow.estimators import hutchinson_variance, neighbour_variance, straightness, terminal_error
from imgflow.runtime.ranks import alone
from imgflow.runtime.seeds import seeded
from imgflow.training.batches import Batches, MicroBatch
from imgflow.training.learner import Loss
from imgflow.training.task import Task

TIMES = (0.1, 0.3, 0.6, 0.9)
PARTS = 4  # gradients at each time, from as many parts of one batch
PATH_STEPS = 100


def diagnose(loss: Loss, task: Task, config: Config, step: int, micro_batch: int) -> dict[str, float]:
    """Of the live weights, without dropout, with at most `micro_batch` samples in the network at once."""
    micro_batch = min(micro_batch, math.ceil(config.train.batch_size / PARTS))
    with Batches(task, config, alone(task.model.device), "diagnostics", micro_batch) as batches:
        parts = batches(step)[:PARTS]
    generator = seeded(config.general.seed, "probes", step, task.model.device)
    independent = task.gaussian_noise and not batches.coupling.pairs
    loss.eval()
    try:
        values = _gradient_norms(loss, parts, batches)
        with torch.no_grad():
            values |= _variances(loss, parts, independent, generator) | _path_errors(loss, parts[0], generator)
    finally:
        loss.train()
    return {f"diagnostics/{name}": value.item() for name, value in values.items()}


def _gradient_norms(loss: Loss, parts: list[MicroBatch], batches: Batches) -> dict[str, Tensor]:
    weights = [weight for weight in loss.parameters() if weight.requires_grad]
    values: dict[str, Tensor] = {}
    for time in TIMES:
        norms = []
        for part in parts:
            t = torch.full_like(part.draw.t, time)
            d = part.draw.d.clamp_max(time / loss.objective.calls_in_a_row)
            draw = batches.timing.at(t, d)._replace(probe=part.draw.probe)
            grads = torch.autograd.grad(loss(part._replace(draw=draw)).total.mean(), weights, allow_unused=True)
            norms.append(torch.nn.utils.get_total_norm([grad for grad in grads if grad is not None]))
        spread, mean = torch.std_mean(torch.stack(norms), correction=int(len(norms) > 1))
        values |= {f"grad_norm_t{time}": mean, f"grad_norm_cv_t{time}": spread / mean}
    return values


def _variances(loss: Loss, parts: list[MicroBatch], independent: bool, generator: torch.Generator) -> dict[str, Tensor]:
    """Eq. 44 asks the model. Where it doesn't hold, the pairs themselves are measured."""
    used = parts[:1] if independent else parts
    data = torch.cat([loss.denoiser.embed(part.examples.data) for part in used])
    noise = torch.cat([part.examples.noise for part in used])
    values = {}
    for time in TIMES:
        t = data.new_full((len(data),), time)
        if independent:
            model = loss.denoiser.bind(parts[0].examples.condition)
            probe = torch.randn(data.shape, generator=generator, device=data.device)
            variance = hutchinson_variance(model, data.lerp(noise, time), t, 1 / PATH_STEPS, probe)
        else:
            variance = neighbour_variance(data, noise, t)
        values[f"variance_t{time}"] = variance.mean()
    return values


def _path_errors(loss: Loss, part: MicroBatch, generator: torch.Generator) -> dict[str, Tensor]:
    # A whole path is dear, and a sample of many dimensions is its own average.
    examples = part.examples.rows(slice(max(2, 1024 // part.examples.noise[0].numel())))
    model, data, noise = loss.denoiser.bind(examples.condition), loss.denoiser.embed(examples.data), examples.noise
    share = torch.rand(len(data), generator=generator, device=data.device)
    window = min(loss.objective.calls_in_a_row, PATH_STEPS) if loss.objective.calls_in_a_row > 1 else 5
    bend, end = straightness(model, noise, PATH_STEPS)
    return {
        "J1": terminal_error(model, data, noise, share, 1, PATH_STEPS).mean(),
        "JL": terminal_error(model, data, noise, share, window, PATH_STEPS).mean(),
        "J_star": model.norm(end - data).sqrt().mean(),
        "straightness": bend.mean(),
    }
