"""One optimisation step, and the tensors that it changes."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from imgflow.config.resolve import Config
from imgflow.config.schema import Muon
from imgflow.errors import UserError, first_line
from imgflow.flow import Batch, Objective
from imgflow.models.denoiser import Denoiser, Frozen
from imgflow.models.trained import Trained
from imgflow.runtime.compiler import Compiler
from imgflow.runtime.hardware import DTYPES, choose_precision, upload
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.replay import Replay, close, tensors_in
from imgflow.runtime.seeds import derive, reseed_dropout
from imgflow.training.batches import MicroBatch
from imgflow.training.ema import Averages, ema_decay
from imgflow.training.flat import Layout
from imgflow.training.optimizers import Optimizer, learning_rate

PLAIN_STEPS = 3  # before a graph is captured: layers that start at zero would hide a wrong one
REPLAY_TOLERANCE = 0.1  # a GPU's sums differ from run to run, and Adam magnifies that in small gradients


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


class Learner:
    def __init__(self, config: Config, model: Trained, ranks: Ranks) -> None:
        self.config, self.ranks, self.average = config, ranks, model.denoiser
        self.settings, objective, device = config.optimizer.build(), config.objective.build(), ranks.device
        if objective.differentiates_network:
            self.average.allow_forward_derivatives()
        self.precision = choose_precision(config.train.precision, device, self.average.prefers_fp32)
        self.average.precision = self.precision
        self.denoiser = deepcopy(self.average).train()
        self.denoiser.recompute = config.train.gradient_checkpointing
        self.scaler = torch.GradScaler(device.type, 2.0**12, enabled=self.precision == "fp16")

        hidden = model.backbone.hidden_matrices(self.denoiser.network) if isinstance(self.settings, Muon) else []
        layout, muon_dtype = Layout(self.denoiser, hidden), DTYPES["bf16" if self.precision == "bf16" else "fp32"]
        self.optimizer = Optimizer(self.denoiser, layout, self.settings, muon_dtype)
        self.ema = Averages(self.average, self.denoiser, layout, config.ema.others)

        self.compiler = model.compiler = Compiler(config.train.compile, device)
        self.loss, trained = (Loss(self.denoiser, self.average, objective) for _ in range(2))
        if self.compiler.required or (self.average.static_shapes and not objective.differentiates_network):
            trained.forward = self.compiler(trained.forward, self.average.static_shapes)  # type: ignore[method-assign]
        self.distributed = ranks.distribute(trained)
        self._replay: Replay[Outcome] | None = None
        self._steps_taken = 0

    def learning_rate(self, step: int, steps: int | None) -> float:
        return learning_rate(self.settings, step, steps, self.config.train.batch_size)

    def step(self, step: int, steps: int | None, micro_batches: list[MicroBatch]) -> Outcome:
        config, ranks = self.config, self.ranks
        decays = [ema_decay(config.ema, step, config.train.batch_size, multiple) for multiple in self.ema.multiples]
        rates = upload(torch.tensor([self.learning_rate(step, steps), *(1 - d for d in decays)]), ranks.device)
        seed = derive(config.general.seed, "dropout", step * ranks.count + ranks.index)
        self._steps_taken += 1
        if config.train.cuda_graph and self._steps_taken == PLAIN_STEPS + 1:
            self._replay = self._checked_replay(micro_batches, rates, seed)
        reseed_dropout(seed, ranks.device)
        return (self._replay or self.compute)(micro_batches, rates)

    def compute(self, micro_batches: list[MicroBatch], rates: Tensor) -> Outcome:
        """The whole step. It depends on tensors alone, changes only tensors, and never waits for the device."""
        ranks, losses = self.ranks, []
        for micro in micro_batches:
            with ranks.accumulating(self.distributed, more=micro is not micro_batches[-1]):
                total, terms = self.distributed(micro)
                # DDP averages over the processes; the normaliser is the global batch.
                self.scaler.scale(total.sum() * (ranks.count / self.config.train.batch_size)).backward()
            losses.append(Losses(total.detach(), terms))
        self.optimizer.collect()
        self.scaler.unscale_(self.optimizer)
        grad_norm = self.compiler(_update)(self.optimizer, self.ema, rates)
        self.scaler.update()
        terms = {name: torch.stack([loss.terms[name] for loss in losses]).sum() for name in losses[0].terms}
        t = torch.cat([micro.draw.t for micro in micro_batches])
        return Outcome(torch.cat([loss.total for loss in losses]), t, grad_norm, terms)

    def _checked_replay(self, micro_batches: list[MicroBatch], rates: Tensor, seed: int) -> Replay[Outcome]:
        """Captures the step, and compares a replay on other rows with a plain step. It leaves no trace."""
        live, scaling = list(self.tensors().values()), self.scaler.state_dict()
        start = [tensor.clone() for tensor in live]

        def rewind() -> None:
            torch._foreach_copy_(live, start)
            self.scaler.load_state_dict(scaling)

        def tried(step: Callable[..., Outcome]) -> list[Tensor]:
            rewind()
            before = self.optimizer.weights.clone()
            reseed_dropout(seed, self.ranks.device)
            return [*tensors_in(step(micro_batches, rates)), self.optimizer.weights - before]

        try:
            # Captured on other inputs, a graph that has any of them built in fails the comparison.
            decoys = tree_map_only(Tensor, lambda tensor: tensor.flip(0), (micro_batches, rates))
            plain, replay = tried(self.compute), Replay(self.compute, decoys, self.ranks.device)
            if not close(tried(replay), plain, REPLAY_TOLERANCE):
                raise RuntimeError("its replay differs from a plain step")
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise UserError(f"This step is no CUDA graph: {first_line(error)}. Set train.cuda_graph=false.") from error
        rewind()
        return replay

    def tensors(self) -> dict[str, Tensor]:
        """The live state: a checkpoint is copied out of it, and back into it."""
        state = self.denoiser.state_dict(prefix="live.") | self.average.state_dict(prefix="ema.")
        return state | self.optimizer.tensors() | self.ema.tensors()


def _update(optimizer: Optimizer, ema: Averages, rates: Tensor) -> Tensor:
    grad_norm = optimizer.update(rates[0])
    ema.update(optimizer.weights, rates[1:])
    return grad_norm
