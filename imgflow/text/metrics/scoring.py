"""From a model and some pairs to the scores that were asked for."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import TypeVar

import torch
from tokenizers import Tokenizer

from imgflow.errors import Diverged
from imgflow.runtime.files import fingerprint
from imgflow.runtime.ranks import Ranks
from imgflow.text.metrics.judge import judge, language_model
from imgflow.text.metrics.outputs import Outputs, paired_t_test
from imgflow.text.model import TextModel
from imgflow.text.settings import TextMetrics, TextSampling
from imgflow.text.tables import Pair
from imgflow.training.task import Scores

T = TypeVar("T")


def spread(pairs: list[T], n: int | None) -> list[T]:
    """At most `n`, evenly spaced, since a file may be sorted."""
    n = min(n or len(pairs), len(pairs))
    return [pairs[i * len(pairs) // n] for i in range(n)]


def write_for(
    model: TextModel, pairs: Sequence[Pair], sampling: TextSampling, seed: int, ranks: Ranks
) -> tuple[list[str] | None, Scores]:
    """The outputs for the pairs' sources on the main process (None if they were not finite), and the effort."""
    mine = None
    with suppress(Diverged):
        mine = model.generate(model.tokenise([pairs[row].source for row in ranks.share(len(pairs))]), sampling, seed)
    shares = ranks.gather(mine)
    texts = None if None in shares else [text for share in shares for text in share or ()]
    return texts, model.effort(sampling, len(pairs), ranks)


def measure(
    how: TextMetrics,
    tokenizer: Tokenizer,
    pairs: list[Pair],
    texts: list[str],
    rival: list[str] | None,
    device: torch.device,
) -> Scores:
    def by_sentence(outputs: Outputs) -> dict[str, list[float]]:
        found = outputs.rouge() if any(metric.startswith("rouge") for metric in how.metrics) else {}
        if "bertscore" in how.metrics:
            found["bertscore"] = outputs.bertscore(how.bertscore_model, how.bertscore_layer, device)
        return found

    ours = Outputs.of(tokenizer, pairs, texts)
    sentences = by_sentence(ours)
    scores = ours.bleu_scores() | {name: fmean(values) for name, values in sentences.items()}
    if rival is not None:
        theirs = Outputs.of(tokenizer, pairs, rival)
        others = by_sentence(theirs)
        scores |= {"against_bleu": theirs.bleu_scores()["bleu"]} | {f"against_{n}": fmean(v) for n, v in others.items()}
        sentences["bleu"], others["bleu"] = ours.sentence_bleu(), theirs.sentence_bleu()
        for name in sentences:
            scores[f"{name}_t"], scores[f"{name}_p"] = paired_t_test(sentences[name], others[name])
    if "judge" in how.metrics:
        rows = spread(list(range(len(pairs))), how.judge_n)
        scores |= judge(language_model(how.judge, device), [pairs[i].source for i in rows], [texts[i] for i in rows])
    raters = {"bertscore": (how.bertscore_model, how.bertscore_layer), "judge": (how.judge, how.judge_n)}
    used = [rater for metric, rater in raters.items() if metric in how.metrics]
    return scores | {"n": len(pairs), "protocol": fingerprint(ours.protocol, used) if used else ours.protocol}
