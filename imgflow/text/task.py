"""Text, as the trainer sees it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.models.card import Card
from imgflow.models.weights import copy_weights
from imgflow.runtime.files import write_text
from imgflow.runtime.hardware import upload
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices, seeded
from imgflow.text.corpus import TextInfo, load_corpus
from imgflow.text.layouts import Sentences
from imgflow.text.metrics.outputs import require_text_extra
from imgflow.text.metrics.scoring import measure, spread, write_for
from imgflow.text.model import TextModel
from imgflow.text.settings import TextData, TextEval, TextMetrics, TextSampling
from imgflow.text.vocabulary import Vocabulary, commonest_tokens, encode, load_tokenizer, require_known
from imgflow.training.task import Examples, Request, Scored, Scores, Selection

SORTED_TOGETHER = 128  # batches
SHOWN = 12


class Tokenised:
    """A split's pairs, cut to what the layout holds."""

    def __init__(self, sources: Sentences, targets: Sentences, model: TextModel) -> None:
        layout, pairs = model.layout, [pair for pair in zip(sources, targets, strict=True) if all(pair)]
        self.sources = [source[: layout.max_source] for source, _ in pairs]
        self.targets = [
            target[: layout.longest_target(len(kept))] for (_, target), kept in zip(pairs, self.sources, strict=True)
        ]
        self.cut = sum(
            pair != kept for pair, kept in zip(pairs, zip(self.sources, self.targets, strict=True), strict=True)
        )
        self.lengths = np.array([len(source) for source in self.sources])
        self._group = lru_cache(maxsize=2)(self._sorted_batches)

    def batch(self, index: int, size: int, seed: int) -> list[int]:
        """Pairs of like length. The shuffled stream is sorted a group of batches at a time."""
        count = min(SORTED_TOGETHER, max(1, len(self.lengths) // size))
        return list(self._group(index // count, count, size, seed)[index % count].tolist())

    def _sorted_batches(self, group: int, count: int, size: int, seed: int) -> np.ndarray:
        rows = epoch_indices(len(self.lengths), seed, group * count * size, count * size).numpy()
        batches = rows[np.argsort(self.lengths[rows], kind="stable")].reshape(count, size)
        return np.asarray(batches[torch.randperm(count, generator=seeded(seed, "buckets", group)).numpy()])


class TextTask:
    selection = Selection("ibleu", higher_is_better=True)
    gaussian_noise = True

    def __init__(self, config: Config[TextData, TextEval], ranks: Ranks, origin: TextModel | None = None) -> None:
        require_text_extra()
        self.config, self.ranks, data = config, ranks, config.data
        self.corpus = load_corpus(data)
        train, valid = self.corpus.train, self.corpus.splits["valid"]
        self.fingerprint = self.corpus.content
        tokenizer = origin.tokenizer if origin else load_tokenizer(config.model.options["pretrained"])
        tokens = [[encode(tokenizer, side) for side in zip(*pairs, strict=True)] for pairs in (train, valid)]
        unknown = require_known(tokenizer, [*tokens[0][0], *tokens[0][1]], data.max_unknown)
        self.model = self._new_model(tokenizer, tokens[0], origin)
        self.train, self.valid = (Tokenised(sources, targets, self.model) for sources, targets in tokens)
        self.held_out = len(self.valid.sources)
        if not self.train.sources:
            raise UserError(
                f"The tokenizer finds no token in the pairs of {data.source}. Name another in model.pretrained."
            )
        self.summary = self.corpus.summary(len(self.train.sources), self.train.cut, unknown)

    def _new_model(self, tokenizer: Any, sides: Sequence[Sentences], origin: TextModel | None) -> TextModel:
        data, settings = self.config.data, self.config.model.build()
        if origin:
            tokens = origin.layout.vocabulary.tokens
        else:
            tokens = commonest_tokens(tokenizer, [*sides[0], *sides[1]], settings.vocabulary)
        description: TextInfo = {
            **self.corpus.description,
            "tokens": len(tokens),
            "max_length": data.max_length,
            "buckets": data.buckets,
            "guidable": data.source_dropout > 0,
        }
        card = Card.of(self.config, description, origin.card if origin else None)
        model = TextModel(card, self.ranks.device, words=Vocabulary(tokenizer, tokens))
        if origin:
            copy_weights(origin.denoiser.network, model.denoiser.network)
        elif settings.init != "random":
            model.denoiser.network.take_pretrained(settings.pretrained)
        return model

    def examples(self, request: Request) -> Examples:
        split, layout = self.valid if request.held_out else self.train, self.model.layout
        rows = split.batch(request.index, request.size, request.seed)
        longest = self.model.longest([split.sources[row] for row in rows])
        sources, targets = ([side[row] for row in rows[request.rows]] for side in (split.sources, split.targets))
        symbols, weights = layout.target(sources, targets, longest)
        arrays = {"source": layout.source(sources, longest), "target": symbols, "weight": weights.astype(np.float32)}
        condition = {name: upload(torch.from_numpy(array), self.ranks.device) for name, array in arrays.items()}
        noise = request.normal(layout.slots(longest), self.config.model.options["embedding"])
        condition |= {"hidden": request.chance(self.config.data.source_dropout), "guesses": request.chance(0.5)}
        return Examples(condition["target"], noise, condition)

    def prepare_evaluation(self) -> None:
        """Scoring one pair fetches the models that rate the final outputs."""
        pairs, how = self.corpus.splits["valid"][:1], self.config.eval
        self.ranks.on_main(
            lambda: measure(how, self.model.tokenizer, pairs, [pairs[0].source], None, self.ranks.device)
        )

    def score(self, model: TextModel, sampling: TextSampling, n: int, seed: int, final: bool) -> Scored:
        name, pairs = self.corpus.split(None if final else "valid")
        pairs, how = spread(pairs, n), self.config.eval if final else TextMetrics(metrics=("bleu",))
        job = model.for_job(sampling, len(pairs), scoring=True)
        texts, effort = write_for(job, pairs, sampling, seed, self.ranks)
        outputs = texts or [""] * len(pairs)

        def scored() -> Scores:
            scores = measure(how, model.tokenizer, pairs, outputs, None, self.ranks.device)
            scores |= {"protocol": job.protocol(scores["protocol"]), "split": name} | effort
            return scores if texts else {k: math.nan if isinstance(v, float) else v for k, v in scores.items()}

        def preview(stem: Path) -> Path:
            rows = zip(pairs[:SHOWN], outputs, strict=False)
            text = "\n".join(f"source     {p.source}\noutput     {o}\nreference  {p.target}\n" for p, o in rows)
            write_text(stem.with_suffix(".txt"), text)
            return stem.with_suffix(".txt")

        return Scored(scored, preview)
