"""Text to tokens, and tokens to the network's symbols."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from imgflow.errors import UserError
from imgflow.runtime.console import say
from imgflow.runtime.hub import loading_transformer

BLANK, KEEP, UNKNOWN, END = range(4)  # KEEP stands for the source token at the same slot
RESERVED = 4
NO_TOKEN = -1
MAX_CHARACTERS = 20_000  # far more than any model's tokens cover


def load_tokenizer(name: str | Path) -> Tokenizer:
    """From a tokenizer.json, or that of a BERT."""
    with loading_transformer(str(name)):
        if isinstance(name, Path):
            tokenizer = Tokenizer.from_file(str(name))
        else:
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # a "[SEP]" in a sentence is only text
    return tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    encodings = tokenizer.encode_batch_fast([text[:MAX_CHARACTERS] for text in texts], add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


def decode(tokenizer: Tokenizer, sentences: Sequence[Sequence[int]]) -> list[str]:
    return [" ".join(text.removeprefix("##").split()) for text in tokenizer.decode_batch([list(s) for s in sentences])]


def unknown_share(tokenizer: Tokenizer, sentences: Iterable[Sequence[int]]) -> float:
    """Of the tokens, those that stand for text which the tokenizer can't spell."""
    model = json.loads(tokenizer.to_str())["model"]
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    tokens = np.fromiter(chain.from_iterable(sentences), np.int64)
    return float((tokens == unknown).sum() / max(1, len(tokens)))


def require_known(tokenizer: Tokenizer, sentences: Iterable[Sequence[int]], most: float) -> float:
    """The `unknown_share` of the training data."""
    if (share := unknown_share(tokenizer, sentences)) > most:
        raise UserError(
            f"{share:.0%} of the data's tokens are unknown to the tokenizer, and their text would be lost. Name one "
            "for its language, such as model.pretrained=FacebookAI/xlm-roberta-base, or accept the loss with "
            "data.max_unknown=1."
        )
    return share


def mention_unknown(tokenizer: Tokenizer, sentences: Iterable[Sequence[int]], where: object) -> None:
    if share := unknown_share(tokenizer, sentences):
        say(f"{100 * share:.3g}% of the tokens of {where} are unknown to the tokenizer, and their text is lost.")


def padded(sentences: Sequence[Sequence[int]], width: int, filler: int = NO_TOKEN) -> np.ndarray:
    rows = np.full((len(sentences), width), filler)
    for row, sentence in zip(rows, sentences, strict=True):
        row[: len(sentence)] = sentence
    return rows


def commonest_tokens(tokenizer: Tokenizer, sentences: Sequence[Sequence[int]], count: int | None) -> np.ndarray:
    counts = np.bincount(np.fromiter(chain.from_iterable(sentences), np.int64), minlength=tokenizer.get_vocab_size())
    return np.argsort(-counts, kind="stable")[:count]


class Vocabulary:
    """Symbol `RESERVED + i` is `tokens[i]`. The commonest come first, so a smaller vocabulary is a prefix."""

    def __init__(self, tokenizer: Tokenizer, tokens: np.ndarray) -> None:
        self.tokenizer, self.tokens = tokenizer, tokens
        self._symbols = np.full(tokenizer.get_vocab_size() + 1, UNKNOWN)
        self._symbols[tokens] = RESERVED + np.arange(len(tokens))
        self._symbols[NO_TOKEN] = BLANK

    def symbols(self, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(self._symbols[tokens])

    def token(self, symbol: int) -> int:
        return int(self.tokens[symbol - RESERVED]) if symbol >= RESERVED else NO_TOKEN
