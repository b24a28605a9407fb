"""The denoising network, on transformers' BERT."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import transformers
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from imgflow.config.values import Help
from imgflow.errors import UserError
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.embeddings import WAVES, StepEmbedding, waves
from imgflow.runtime.hub import loading_transformer
from imgflow.text.layouts import Concatenated
from imgflow.text.vocabulary import BLANK, END, RESERVED

POSITIONS = 512
START_STD = 0.2  # of each part of a random network's input; BERT's 0.02 would drown beside the noise
MIN_T = 0.02


@dataclass(frozen=True)
class Bert(Backbone):
    width: Annotated[int, Help("hidden size", least=8)] = 768
    layers: Annotated[int, Help("encoder layers", least=1)] = 12
    heads: Annotated[int, Help("attention heads", least=1)] = 12
    feedforward: Annotated[int, Help("inner size of a layer", least=1)] = 3072
    embedding: Annotated[int, Help("size of the token embeddings that flow", least=2)] = 768
    dropout: Annotated[float, Help("in every layer", least=0, most=0.9)] = 0.1
    predict: Annotated[Literal["embeddings", "tokens"], Help("the paper regresses embeddings")] = "embeddings"
    layout: Annotated[Literal["concatenated", "aligned"], Help("where the target lies")] = "concatenated"
    vocabulary: Annotated[int | None, Help("keep only the commonest tokens", least=1)] = None
    target_vocabulary: Annotated[int | None, Help("tokens that an aligned target can add", least=1)] = None
    rounding: Annotated[float, Help("weight of the rounding loss", least=0)] = 1.0
    self_conditioning: Annotated[bool, Help("feed the network its last estimate")] = False
    pretrained: Annotated[str, Help("the BERT that gives the tokenizer, and any weights")] = (
        "google-bert/bert-base-uncased"
    )
    init: Annotated[Literal["random", "bert", "embeddings", "frozen"], Help("what to take from it")] = "random"

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if self.target_vocabulary and self.layout != "aligned":
            raise ValueError("target_vocabulary needs layout=aligned, which can keep the source's other tokens")

    def build(self, inputs: Inputs, like: nn.Module | None = None) -> nn.Module:
        """The shape is the number of tokens, which the task fills in."""
        tokens = torch.zeros(inputs.shape, dtype=torch.long)
        return TextNetwork(self, tokens, inputs.takes_step, "hidden" in inputs.conditions)


class TextNetwork(nn.Module):
    """Takes the noisy target (B x slots x embedding) and the source's symbols. Gives embeddings, or logits."""

    tokens: Tensor

    def __init__(self, settings: Bert, tokens: Tensor, takes_step: bool, guidable: bool) -> None:
        super().__init__()
        self.settings, self.aligned = settings, settings.layout == "aligned"
        self.register_buffer("tokens", tokens)
        width, size, slots = settings.width, settings.embedding, 2 if self.aligned else 1
        symbols = RESERVED + len(tokens)
        targets = RESERVED + len(tokens[: settings.target_vocabulary])
        self.bert = transformers.BertModel(
            _bert_config(settings, symbols if self.aligned else 1), add_pooling_layer=False
        )
        self.bert.embeddings.word_embeddings.requires_grad_(self.aligned)
        for table in self.bert.embeddings.parameters():
            if table.ndim == 2:
                nn.init.normal_(table, std=START_STD)
        # Token prediction takes the embeddings as a fixed code, in which Bayes' rule is a dot product.
        fixed = settings.predict == "tokens" or settings.init == "frozen"
        self.embeddings = nn.Parameter(_on_sphere(torch.randn(targets, size)), requires_grad=not fixed)
        self.input = nn.Linear(slots * size, width)
        nn.init.normal_(self.input.weight, std=START_STD / (slots * size) ** 0.5)
        self.estimate = nn.Linear(slots * size, width, bias=False) if settings.self_conditioning else None
        self.null = nn.Parameter(torch.zeros(width)) if guidable else None
        self.time = nn.Sequential(nn.Linear(2 * WAVES, width), nn.SiLU(), nn.Linear(width, width))
        self.step = StepEmbedding(width) if takes_step else None
        inner = min(width, 3 * size) if settings.predict == "tokens" else size
        self.output = nn.Linear(width, slots * inner)
        self.logits = nn.Linear(inner, targets) if settings.predict == "tokens" else None
        for layer in (self.time[2], *filter(None, [self.estimate])):
            for weight in layer.parameters():
                nn.init.zeros_(weight)

    def forward(self, x: Tensor, t: Tensor, d: Tensor, source: Tensor, hidden: Tensor, estimate: Tensor) -> Tensor:
        """`hidden` marks the rows that don't see their source. `estimate` is read only with self-conditioning."""
        slots = 2 if self.aligned else 1
        words = self.bert.embeddings.word_embeddings(source) if self.aligned else self.input(self.embed(source))
        if self.null is not None:
            words = torch.where(hidden[:, None, None], self.null, words)
        target = self.input(rearrange(x, "b (p s) e -> b p (s e)", s=slots))
        if self.estimate is not None:
            target = target + self.estimate(rearrange(estimate, "b (p s) e -> b p (s e)", s=slots))
        timing = self.time(waves(t, 50.0))
        timing = (timing + self.step(d) if self.step else timing)[:, None]
        if self.aligned:
            states = self._encode(words + target + timing, source != BLANK)
        else:
            states = self._encode_concatenated(words + timing, target + timing, source)
        output = rearrange(self.output(states), "b p (s e) -> b (p s) e", s=slots)
        if self.logits is None:
            return torch.as_tensor(output)
        # The log-likelihood of x_t under each token joins the network's logits, in the same product.
        evidence = ((1 - t) / t.clamp_min(MIN_T) ** 2)[:, None, None] * x
        weights = torch.cat([self.logits.weight, self.embeddings], 1)
        return functional.linear(torch.cat([functional.gelu(output), evidence], 2), weights, self.logits.bias)

    def embed(self, symbols: Tensor) -> Tensor:
        return functional.embedding(symbols, self.embeddings)

    def _encode_concatenated(self, words: Tensor, target: Tensor, source: Tensor) -> Tensor:
        """Both halves count their positions from 0, so that neither depends on the padding between them."""
        first, second = (torch.arange(half.shape[1], device=source.device) for half in (words, target))
        length = ((source != BLANK) & (source != END)).sum(1, keepdim=True)
        mask = torch.cat([source != BLANK, second < Concatenated.slots(length)], 1)
        halves = torch.cat([torch.zeros_like(first), torch.ones_like(second)])[None]
        inputs = torch.cat([words, target], 1)
        return self._encode(inputs, mask, position_ids=torch.cat([first, second])[None], token_type_ids=halves)[
            :, len(first) :
        ]

    def _encode(self, inputs: Tensor, mask: Tensor, **ids: Tensor) -> Tensor:
        return torch.as_tensor(self.bert(inputs_embeds=inputs, attention_mask=mask[:, None, None], **ids)[0])

    @torch.no_grad()
    def take_pretrained(self, name: str) -> None:
        """BERT's embeddings are tiny beside unit noise, so they are standardised; `input` scales them back."""
        settings = self.settings
        with loading_transformer(name):
            bert = transformers.BertModel.from_pretrained(name, add_pooling_layer=False, dtype=torch.float32)
        bert.to(self.tokens.device)
        theirs = {"embedding": bert.config.hidden_size}
        if settings.init == "bert":
            theirs |= {option: getattr(bert.config, key) for option, key in _SIZES.items()}
        if wrong := [f"model.{option}={size}" for option, size in theirs.items() if getattr(settings, option) != size]:
            raise UserError(f"model.init={settings.init} takes weights of {name}. Set {' '.join(wrong)}.")
        words = bert.embeddings.word_embeddings.weight[self.tokens]
        mean = words.mean(0)
        self.embeddings[RESERVED:] = _on_sphere(words - mean)[: len(self.embeddings) - RESERVED]
        if settings.init != "bert":
            return
        weights = {key: value for key, value in bert.state_dict().items() if "word_embeddings" not in key}
        self.bert.load_state_dict(weights, strict=False)
        scale = (words - mean).std()
        if self.aligned:
            table = self.bert.embeddings.word_embeddings.weight
            table.copy_(torch.cat([mean + scale * torch.randn(RESERVED, len(mean)).to(mean), words]))
            self.input.weight *= float(scale) / START_STD / 4
            self.input.bias.zero_()
        else:
            self.input.weight.copy_(scale * torch.eye(len(mean)).to(mean))
            self.input.bias.copy_(mean)


_SIZES = {
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "feedforward": "intermediate_size",
}


def _bert_config(settings: Bert, symbols: int) -> "transformers.BertConfig":
    return transformers.BertConfig(
        vocab_size=symbols,
        max_position_embeddings=POSITIONS,
        hidden_dropout_prob=settings.dropout,
        attention_probs_dropout_prob=settings.dropout,
        attn_implementation="sdpa",
        **{key: getattr(settings, name) for name, key in _SIZES.items()},
    )


def _on_sphere(vectors: Tensor) -> Tensor:
    """Each with a mean square of 1."""
    return functional.normalize(vectors, dim=1) * vectors.shape[1] ** 0.5
