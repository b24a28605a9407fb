"""The settings of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.resolve import Config
from imgflow.config.schema import Eval, Sampling
from imgflow.config.values import Help

TextMetric = Literal["bleu", "bleu_copy", "bleu_source", "rouge", "rouge1", "rouge_l", "bertscore", "judge"]


@dataclass(frozen=True)
class TextData:
    source: Annotated[str, Help("Give a JSONL, CSV, TSV or parquet file, a folder of them, or a Hugging Face id.")]
    source_column: Annotated[str | None, Help("default: found by its usual names")] = None
    target_column: Annotated[str | None, Help("default: found by its usual names")] = None
    limit: Annotated[int | None, Help("use the first so many training pairs", least=1)] = None
    max_length: Annotated[int, Help("tokens of source and target together", least=16, most=512)] = 128
    buckets: Annotated[bool, Help("batch by length; false pads to max_length, as the paper does")] = True
    source_dropout: Annotated[float, Help("share of sources hidden, for guidance", least=0, most=0.9)] = 0.0


@dataclass(frozen=True)
class TextSampling(Sampling):
    temperature: Annotated[float, Help("scales the noise; 0 gives one output a source", least=0)] = 1.0
    blank_penalty: Annotated[float, Help("lowers the logit of an aligned target's blank")] = 0.0
    keep_penalty: Annotated[float, Help("lowers the logit of keeping a source token")] = 0.0
    candidates: Annotated[int, Help("outputs drawn, of which minimum Bayes risk picks one", least=1)] = 1


@dataclass(frozen=True)
class TextMetrics:
    metrics: Annotated[tuple[TextMetric, ...], Help("of the final score")] = ("bleu", "rouge")
    bertscore_model: Annotated[str, Help("the paper's")] = "microsoft/deberta-xlarge-mnli"
    bertscore_layer: Annotated[int | None, Help("default: bert-score's tuned one", least=1)] = None
    judge: Annotated[str, Help("any causal language model")] = "PKU-ONELab/Themis"
    judge_n: Annotated[int, Help("outputs that it rates", least=1)] = 500


@dataclass(frozen=True)
class TextEval(TextMetrics, Eval):
    pass


def objections(config: Config[TextData, TextEval]) -> Iterator[str]:
    objective, tokens = config.objective.build(), config.model.options["predict"] == "tokens"
    if config.sample.guidance and not config.data.source_dropout:
        yield "sample.guidance needs a source that training sometimes hides. Set data.source_dropout=0.1."
    if config.train.micro_batch == "auto":
        yield "train.micro_batch=auto needs batches of one shape, and those of text differ. Give a number."
    if config.train.cuda_graph:
        yield "A CUDA graph needs batches of one shape, and those of text differ. Set train.cuda_graph=false."
    if config.coupling.build().pairs:
        yield "Text is embedded inside the network, after any pairing, so it needs coupling=independent."
    if objective.differentiates_network:
        yield f"objective={config.objective.name} with these options does not work for text. Choose shortcut or flow."
    if tokens and config.general.parametrization != "x0":
        yield "model.predict=tokens predicts the clean target, so it needs parametrization=x0."
    if tokens and not objective.uses_model_errors:
        yield "model.predict=tokens has a loss for objective=flow and shortcut only."
