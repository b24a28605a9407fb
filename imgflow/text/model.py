"""A model of text: its folder, and decoding in any number of steps."""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor

from imgflow.config.choices import Menu
from imgflow.config.recipes import Settings
from imgflow.config.resolve import Schema
from imgflow.errors import UserError
from imgflow.models.backbones import Inputs
from imgflow.models.card import Card
from imgflow.models.conditions import UNCONDITIONAL, Size
from imgflow.models.trained import Trained, check_count, finite
from imgflow.runtime.console import Progress
from imgflow.runtime.seeds import seeded
from imgflow.text.candidates import most_agreed
from imgflow.text.denoiser import TextDenoiser
from imgflow.text.layouts import LAYOUTS, Sentences
from imgflow.text.network import Bert
from imgflow.text.settings import TextData, TextEval, TextSampling, objections
from imgflow.text.tables import clean
from imgflow.text.vocabulary import BLANK, KEEP, UNKNOWN, Vocabulary, decode, encode, load_tokenizer

TOKENIZER = "tokenizer.json"
SLOTS_AT_ONCE = {"cpu": 2**11, "cuda": 2**14}
SMALL_BERT = partial(Bert, width=128, layers=4, heads=4, feedforward=384, embedding=32, dropout=0.0, vocabulary=8192)


class TextInfo(TypedDict):
    source: str | None  # unless it is a local path
    content: str
    tokens: int
    max_length: int
    buckets: bool
    guidable: bool


class TextModel(Trained[TextInfo]):
    schema = Schema(
        TextData,
        TextSampling,
        TextEval,
        Menu({"bert_base": Bert, "bert_small": SMALL_BERT}),
        UNCONDITIONAL,
        objections,
        paths=["model.pretrained", "eval.judge", "eval.bertscore_model"],
    )
    denoiser_class, example = TextDenoiser, "text='How do I learn Python?' out=output.txt"
    denoiser: TextDenoiser

    def __init__(
        self, card: Card[TextInfo], device: torch.device, source: Path | None = None, words: Vocabulary | None = None
    ) -> None:
        """A new model is given its `words`."""
        super().__init__(card, device, source)
        network = self.denoiser.network
        if words is None:
            assert source
            words = Vocabulary(load_tokenizer(source / TOKENIZER), network.tokens.cpu().numpy())
        network.tokens.copy_(torch.from_numpy(words.tokens))
        self.tokenizer = words.tokenizer
        self.layout = LAYOUTS[network.settings.layout](words, len(network.embeddings), card.data["max_length"])

    @property
    def inputs(self) -> Inputs:
        conditions = {"hidden": Size("classes", 1)} if self.guidable else {}
        return Inputs((self.card.data["tokens"],), self.card.min_step is not None, conditions)

    @property
    def guidable(self) -> bool:
        return self.card.data["guidable"]

    def architecture(self) -> Settings:
        return {k: v for k, v in super().architecture().items() if k not in ("model.rounding", "model.pretrained")}

    def save_weights(self, folder: Path) -> None:
        super().save_weights(folder)
        (folder / TOKENIZER).write_text(self.tokenizer.to_str(), encoding="utf-8")

    def sampling(self, **changes: Any) -> TextSampling:
        sampling: TextSampling = super().sampling(**changes)
        if sampling.solver == "dopri5":
            raise UserError("With solver=dopri5 a sentence would depend on the others of its batch. Use euler.")
        if sampling.candidates > 1 and not sampling.temperature:
            raise UserError("At temperature=0 all candidates are the same. Set a temperature, such as 0.5.")
        return sampling

    def sample(self, sources: Sequence[str], steps: int | None = None, seed: int = 0, **options: Any) -> list[str]:
        """One output for each source. The options are the `sample.*` settings, such as `guidance` or `candidates`."""
        if isinstance(sources, str) or not all(isinstance(source, str) for source in sources):
            raise UserError("sample takes a list of sentences.")
        check_count(1, seed)
        sampling = self.sampling(steps=steps, **options)
        return self.for_job(sampling, len(sources)).generate(self.tokenise(sources), sampling, seed)

    def tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        return encode(self.tokenizer, [clean(text) for text in texts])

    def longest(self, sources: Sentences) -> int:
        """The source length that a batch is padded to."""
        return max(map(len, sources)) if self.card.data["buckets"] else self.layout.max_source

    def generate(self, sources: Sentences, sampling: TextSampling, seed: int) -> list[str]:
        """An empty source has an empty output, and one that is too long is cut."""
        sources = [source[: self.layout.max_source] for source in sources]
        outputs: list[list[int]] = [[] for _ in sources]
        count = sampling.candidates
        with Progress("writing", sum(map(bool, sources)), "sentence") as progress:
            for rows in self._batches(sources, count):
                written = self._write([sources[row] for row in rows for _ in range(count)], sampling, seed)
                for position, row in enumerate(rows):
                    outputs[row] = most_agreed(written[position * count :][:count]) if count > 1 else written[position]
                progress.advance(len(rows))
        return decode(self.tokenizer, outputs)

    def _batches(self, sources: Sentences, candidates: int) -> Iterator[list[int]]:
        rows = sorted((row for row, source in enumerate(sources) if source), key=lambda row: -len(sources[row]))
        start = 0
        while start < len(rows):
            slots = candidates * self.layout.slots(self.longest([sources[rows[start]]]))
            size = max(1, min(SLOTS_AT_ONCE[self.device.type] // slots, len(rows) // 16 + 8))
            yield rows[start : start + size]
            start += size

    def _noise(self, sources: Sentences, candidates: int, seed: int) -> Tensor:
        """Seeded by the sentence itself, so that neither its place nor its neighbours matter."""
        size = self.denoiser.network.settings.embedding
        noise = torch.zeros(len(sources), self.layout.slots(self.longest(sources)), size)
        for row, source in enumerate(sources):
            generator = seeded(seed, f"candidate {row % candidates}", zlib.crc32(str(source).encode()))
            slots = self.layout.slots(len(source))
            noise[row, :slots] = torch.randn(slots, size, generator=generator)
        return noise

    @torch.no_grad()
    def _write(self, sources: Sentences, sampling: TextSampling, seed: int) -> list[list[int]]:
        source = torch.from_numpy(self.layout.source(sources, self.longest(sources))).to(self.device)
        hidden = torch.zeros(len(sources), dtype=torch.bool, device=self.device)
        guided, denoiser = self.network(sampling.guidance, {"hidden": ~hidden}), self.denoiser
        last: Tensor | None = None

        def remembering(x: Tensor, t: Tensor, d: Tensor, **condition: Tensor) -> Tensor:
            nonlocal last
            if last is not None and denoiser.network.settings.self_conditioning:
                condition["estimate"] = denoiser.estimate(last)
            last = guided(x, t, d, **condition)
            return last

        noise = sampling.temperature * self._noise(sources, sampling.candidates, seed)
        x = finite(self.solve(self.velocity(remembering, source=source, hidden=hidden), noise, sampling))
        embeddings = denoiser.network.embeddings
        scores = (
            last
            if denoiser.predicts_tokens
            else torch.nn.functional.linear(x, embeddings, -embeddings.square().sum(1) / 2)
        )
        assert scores is not None
        scores[..., UNKNOWN] = -torch.inf
        scores[..., BLANK] -= sampling.blank_penalty
        scores[..., KEEP] -= sampling.keep_penalty
        return list(map(self.layout.read, scores.argmax(2).tolist(), sources))
