"""BLEU, ROUGE and BERTScore, from their libraries, on text that has been through the tokenizer and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean

import torch
from tokenizers import Tokenizer

from imgflow.errors import UserError
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import loading_transformer
from imgflow.text.tables import Pair
from imgflow.text.vocabulary import decode, encode
from imgflow.training.task import Scores

IBLEU_WEIGHT = 0.8


def require_text_extra() -> None:
    if not all(map(find_spec, ("nltk", "rouge_score", "bert_score"))):
        raise UserError('Text needs the `text` extra. In imgflow\'s folder, run: pip install ".[text]"')


@dataclass(frozen=True)
class Outputs:
    """Outputs beside their sources and references, all normalised alike."""

    sources: list[str]
    references: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, tokenizer: Tokenizer, pairs: Sequence[Pair], outputs: Sequence[str]) -> "Outputs":
        columns = [pair.source for pair in pairs], [pair.target for pair in pairs], outputs
        return cls(*(decode(tokenizer, encode(tokenizer, texts)) for texts in columns))

    @property
    def protocol(self) -> str:
        return fingerprint(self.sources, self.references)

    def bleu_scores(self) -> Scores:
        """Copying the source scores a high BLEU, so that never stands alone. iBLEU subtracts it."""
        bleu, bleu_source = _bleu(self.outputs, self.references), _bleu(self.outputs, self.sources)
        return {
            "bleu": bleu,
            "bleu_copy": _bleu(self.sources, self.references),
            "bleu_source": bleu_source,
            "ibleu": IBLEU_WEIGHT * bleu - (1 - IBLEU_WEIGHT) * bleu_source,
            "copied": fmean(map(str.__eq__, self.outputs, self.sources)),
            "empty": fmean(not output for output in self.outputs),
        }

    def sentence_bleu(self) -> list[float]:
        return [_bleu([output], [reference]) for output, reference in zip(self.outputs, self.references, strict=True)]

    def rouge(self) -> dict[str, list[float]]:
        from rouge_score.rouge_scorer import RougeScorer

        scores = list(map(RougeScorer(["rouge1", "rougeL"]).score, self.references, self.outputs))
        return {"rouge1": [s["rouge1"].fmeasure for s in scores], "rouge_l": [s["rougeL"].fmeasure for s in scores]}

    def bertscore(self, model: str, layer: int | None, device: torch.device) -> list[float]:
        """F1. An empty sentence, on which the library fails, scores 0."""
        from bert_score import BERTScorer
        from bert_score.utils import model2layers
        from transformers import GPT2Tokenizer, RobertaTokenizer

        layer = layer or model2layers.get(model) or model2layers.get(model.rpartition("/")[2])
        if not layer:
            raise UserError(f"bert-score has no tuned layer for {model}. Name one with eval.bertscore_layer=.")
        with loading_transformer(model, "Name another with eval.bertscore_model=, such as FacebookAI/roberta-base."):
            scorer = BERTScorer(model_type=model, num_layers=layer, device=str(device))
        # DeBERTa's tokenizer states no limit, and the placeholder overflows in truncation.
        scorer._tokenizer.model_max_length = min(scorer._tokenizer.model_max_length, 512)
        # bert-score asks these two for a leading space in a way that transformers 5 ignores.
        if isinstance(scorer._tokenizer, GPT2Tokenizer | RobertaTokenizer):
            scorer._tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
        rows = [row for row, texts in enumerate(zip(self.outputs, self.references, strict=True)) if all(texts)]
        scores = torch.zeros(len(self.outputs))
        if rows:
            scores[rows] = scorer.score([self.outputs[row] for row in rows], [self.references[row] for row in rows])[2]
        return list(scores.tolist())


def paired_t_test(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """The statistic, and the two-sided p. Equal scores show no difference."""
    from scipy.stats import ttest_rel

    if list(ours) == list(theirs):
        return 0.0, 1.0
    result = ttest_rel(ours, theirs)
    return float(result.statistic), float(result.pvalue)


def _bleu(outputs: Sequence[str], references: Sequence[str]) -> float:
    from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu

    wanted, written = [[text.split()] for text in references], [text.split() for text in outputs]
    return 100 * float(corpus_bleu(wanted, written, smoothing_function=SmoothingFunction().method4))
