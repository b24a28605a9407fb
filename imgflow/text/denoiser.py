"""Text as `imgflow.flow` sees it: padding is masked, and predicted tokens are scored by cross-entropy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from imgflow.flow import Batch, Model
from imgflow.flow.model import Call
from imgflow.models.denoiser import Denoiser
from imgflow.text.network import TextNetwork
from imgflow.text.vocabulary import BLANK


@dataclass(frozen=True)
class EmbeddingFlow(Model):
    """In training, `condition` also holds the `target` symbols and each slot's `weight`. The network sees neither."""

    def mean(self, values: Tensor) -> Tensor:
        weight = self.condition["weight"]
        return ((values.mean(2) if values.ndim == 3 else values) * weight).sum(1) / weight.sum(1)


@dataclass(frozen=True, kw_only=True)
class TokenFlow(EmbeddingFlow):
    """The output is logits, and the clean target is their softmax's mean embedding."""

    embeddings: Tensor

    def velocity(self, call: Call) -> Tensor:
        return super().velocity(call._replace(output=call.output.softmax(2) @ self.embeddings))

    def flow_error(self, call: Call, batch: Batch) -> Tensor:
        return self._cross_entropy(call, self.condition["target"])

    def shortcut_error(self, call: Call, teacher: Self, first: Call, second: Call) -> Tensor:
        # Two half steps aim at (1 - w) x0_first + w x0_second, so their distributions mix in the same way.
        w = call.t / (2 * second.t).clamp_min(1e-9)
        return self._cross_entropy(call, first.output.softmax(2).lerp(second.output.softmax(2), w[:, None, None]))

    def _cross_entropy(self, call: Call, target: Tensor) -> Tensor:
        losses = functional.cross_entropy(call.output.flatten(0, 1), target.flatten(0, 1), reduction="none")
        return self.mean(losses.view(call.output.shape[:2]))


class TextDenoiser(Denoiser):
    static_shapes = False
    network: TextNetwork

    @property
    def predicts_tokens(self) -> bool:
        return self.network.logits is not None

    def forward(self, x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
        """With self-conditioning, the rows marked `guesses` train on the estimate of a first pass."""
        seen = {"source": condition["source"], "hidden": condition["hidden"]}
        estimate = condition.get("estimate", torch.zeros_like(x))
        if self.training and self.network.estimate is not None and "guesses" in condition:
            with torch.no_grad():
                first = super().forward(x, t, d, **seen, estimate=estimate)
                estimate = self.estimate(first) * condition["guesses"][:, None, None]
        return super().forward(x, t, d, **seen, estimate=estimate)

    def estimate(self, output: Tensor) -> Tensor:
        return output.softmax(2) @ self.network.embeddings if self.predicts_tokens else output

    def bind(self, condition: Mapping[str, Tensor]) -> Model:
        parts = self, self.parametrization, self.min_step, condition
        return TokenFlow(*parts, embeddings=self.network.embeddings) if self.predicts_tokens else EmbeddingFlow(*parts)

    def embed(self, data: Tensor) -> Tensor:
        return self.network.embed(data)

    def terms(self, data: Tensor, condition: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The rounding loss (eq. 10). It depends on the token alone, so each distinct one is computed once."""
        network = self.network
        if not network.settings.rounding or not network.embeddings.requires_grad:
            return {}
        symbols, weight = data, condition["weight"]
        if not network.aligned:
            source = condition["source"]
            symbols, weight = torch.cat([source, data], 1), torch.cat([source != BLANK, weight], 1)
        distinct, places = symbols.unique(return_inverse=True)
        losses = functional.cross_entropy(network.embed(distinct) @ network.embeddings.T, distinct, reduction="none")
        spread = functional.embedding(places, losses[:, None])[..., 0]
        return {"rounding": network.settings.rounding * (spread * weight).sum(1) / weight.sum(1)}
