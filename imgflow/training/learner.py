"""One optimisation step, and the tensors that it changes."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.flow import Batch, Objective
from imgflow.models.denoiser import Denoiser, Frozen
from imgflow.models.trained import Trained
from imgflow.runtime.hardware import DTYPES, choose_precision
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import derive, reseed_dropout
from imgflow.training.batches import MicroBatch
from imgflow.training.ema import Averages
from imgflow.training.optimizers import Optimizer, learning_rate


class Losses(NamedTuple):
    total: Tensor  # one a sample
    terms: dict[str, Tensor]  # each summed over the samples, without gradient


class Loss(nn.Module):
    """All of a step's network calls inside one `forward`, as DDP and the compiler need."""

    def __init__(self, denoiser: Denoiser, teacher: Denoiser, objective: Objective) -> None:
        super().__init__()
        self.denoiser, self.teacher, self.objective = denoiser, Frozen(teacher), objective

    def forward(self, micro: MicroBatch) -> Losses:
        examples, condition = micro.examples, micro.examples.condition
        batch = Batch(self.denoiser.embed(examples.data), examples.noise, *micro.draw, micro.start)
        terms = self.objective.terms(self.denoiser.bind(condition), batch, self.teacher.module.bind(condition))
        terms = terms | self.denoiser.terms(examples.data, condition)
        for term in terms.values():
            if term.shape != batch.t.shape:
                raise UserError(f"An objective returns one loss a sample, of shape (B,), not {tuple(term.shape)}.")
        sums = {name: term.detach().sum() for name, term in terms.items() if len(terms) > 1}
        return Losses(torch.stack(list(terms.values())).sum(0), sums)


class Outcome(NamedTuple):
    """Of one step. It stays on the device until the next log step."""

    losses: Tensor
    t: Tensor
    grad_norm: Tensor
    terms: dict[str, Tensor]


class LossScale:
    """fp16's dynamic loss scale: halved on overflow, doubled over 2,000 steps without one."""

    def __init__(self, device: torch.device) -> None:
        self.value = torch.full((), 2.0**12, device=device)

    def update(self, grad_norm: Tensor) -> None:
        self.value.mul_(torch.where(grad_norm.isfinite(), 2 ** (1 / 2000), 0.5))


class Learner:
    def __init__(self, config: Config, model: Trained, ranks: Ranks) -> None:
        average = model.denoiser
        self.config, self.ranks, self.average = config, ranks, average
        self.settings, objective = config.optimizer.build(), config.objective.build()
        if objective.differentiates_network:
            average.allow_forward_derivatives()
        self.denoiser = deepcopy(average).train()
        self.precision = choose_precision(config.train.precision, ranks.device, average.prefers_fp32)
        self.denoiser.compute_dtype = DTYPES[self.precision]
        self.denoiser.recompute = config.train.gradient_checkpointing
        self.scale = LossScale(ranks.device) if self.precision == "fp16" else None

        self.loss = Loss(self.denoiser, average, objective)
        self.distributed = ranks.distribute(self.loss)
        pays = ranks.device.type == "cuda" and average.static_shapes and not objective.differentiates_network
        self.compiled = {"auto": pays, "true": True, "false": False}[config.train.compile]
        self.forward = torch.compile(self.distributed) if self.compiled else self.distributed
        muon_dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        hidden = model.backbone.hidden_matrices(self.denoiser.network)
        self.optimizer = Optimizer(self.denoiser, hidden, self.settings, muon_dtype)
        self.ema = Averages(average, self.denoiser, config.ema, config.train.batch_size)

    def learning_rate(self, step: int, steps: int | None) -> float:
        return learning_rate(self.settings, step, steps, self.config.train.batch_size)

    def step(self, step: int, steps: int | None, micro_batches: list[MicroBatch]) -> Outcome:
        ranks, batch_size = self.ranks, self.config.train.batch_size
        reseed_dropout(derive(self.config.general.seed, "dropout", step * ranks.count + ranks.index), ranks.device)
        scale, losses = self.scale.value if self.scale else 1.0, []
        for micro in micro_batches:
            with ranks.accumulating(self.distributed, more=micro is not micro_batches[-1]):
                loss = self.forward(micro)
                # DDP averages over the processes; the normaliser is the global batch.
                (loss.total.sum() * (scale * ranks.count / batch_size)).backward()
            losses.append(loss)
        grad_norm = self.optimizer.step(self.learning_rate(step, steps), scale)
        if self.scale:
            self.scale.update(grad_norm)
        self.ema.update(step)
        terms = {name: torch.stack([loss.terms[name] for loss in losses]).sum() for name in losses[0].terms}
        t = torch.cat([micro.draw.t for micro in micro_batches])
        return Outcome(torch.cat([loss.total.detach() for loss in losses]), t, grad_norm, terms)

    def state(self) -> dict[str, Tensor]:
        """The live tensors: a checkpoint is copied out of them, and back into them."""
        names = {id(weight): name for name, weight in self.denoiser.named_parameters()}
        state = self.denoiser.state_dict(prefix="live.") | self.average.state_dict(prefix="ema.")
        state |= self.optimizer.state(names) | self.ema.state()
        return state | ({"loss_scale": self.scale.value} if self.scale else {})
