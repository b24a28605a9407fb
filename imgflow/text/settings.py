"""The settings of text."""

from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.schema import Eval, Sampling
from imgflow.config.values import Help
from imgflow.sources.settings import Reading

TextMetric = Literal["bleu", "bleu_copy", "bleu_source", "rouge", "rouge1", "rouge_l", "bertscore", "judge"]


@dataclass(frozen=True, kw_only=True)
class PairReading(Reading):
    """The settings that a refusal may ask for, which `imgflow eval` takes too."""

    source_column: Annotated[str | None, Help("default: found by its usual names")] = None
    target_column: Annotated[str | None, Help("default: found by its usual names")] = None
    label_filter: Annotated[bool | None, Help("use only rows with label 1; default: if labels are 0 and 1")] = None
    group_duplicates: Annotated[bool, Help("hold out a pair only with those that share its sentences")] = True


@dataclass(frozen=True)
class TextData(PairReading):
    source: Annotated[str, Help("Give a JSONL, CSV, TSV or parquet file, a folder of them, or a Hugging Face id.")]
    limit: Annotated[int | None, Help("use the first so many training pairs", least=1)] = None
    max_length: Annotated[int, Help("tokens of source and target together", least=16, most=512)] = 128
    buckets: Annotated[bool, Help("batch by length; false pads to max_length, as the paper does")] = True
    source_dropout: Annotated[float, Help("share of sources hidden, for guidance", least=0, most=0.9)] = 0.0
    max_unknown: Annotated[float, Help("share of tokens that the tokenizer may not know", least=0, most=1)] = 0.1


@dataclass(frozen=True)
class Bert:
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
