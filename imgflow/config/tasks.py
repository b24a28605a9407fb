"""The `data`, `model` and `eval` settings of each task."""

from dataclasses import dataclass
from typing import Annotated, Literal

from imgflow.config.schema import Eval, Sampling
from imgflow.config.values import Help

Augment = Literal["none", "flip", "dihedral", "edm"]
Crop = Literal["center", "celeba140", "celeba148", "celeba128"]
Features = Literal["inception", "dinov2", "pixels"]
Shape = Literal["circle", "moons", "s_curve", "swiss_roll"]
TextMetric = Literal["bleu", "bleu_copy", "bleu_source", "rouge", "rouge1", "rouge_l", "bertscore", "judge"]
Origin = Literal["auto", "gaussian", "circle", "moons", "s_curve", "swiss_roll"]


@dataclass(frozen=True)
class ImageData:
    source: Annotated[str, Help("Give digits, cifar10, celeba, a folder, zip, parquet, npz or Hugging Face id.")]
    size: Annotated[int, Help("pixels a side", least=4, most=1024)] = 64
    channels: Annotated[int | None, Help("1 or 3; default: 1 if every picture is grey", least=1, most=3)] = None
    crop: Annotated[Crop, Help("center is the largest square")] = "center"
    limit: Annotated[int | None, Help("use a fixed random choice of this many pictures", least=1)] = None
    augment: Annotated[Augment, Help("dihedral is all 8 turns and mirrors; edm never shows in samples")] = "none"
    augment_probability: Annotated[float, Help("of each of edm's changes", least=0, most=1)] = 0.12
    labels: Annotated[bool, Help("condition on the labels, or on the names of the subfolders")] = False
    label_dropout: Annotated[float, Help("share of labels hidden, for guidance", least=0, most=0.9)] = 0.1
    skip_bad: Annotated[bool, Help("leave out files that can't be read")] = False

    def __post_init__(self) -> None:
        if self.channels == 2:
            raise ValueError("channels must be 1 or 3")


@dataclass(frozen=True)
class UNet:
    channels: Annotated[tuple[int, ...], Help("of each level; each level halves the size", least=8)] = (32, 64)
    layers: Annotated[int, Help("residual blocks a level", least=1)] = 2
    attention: Annotated[tuple[int, ...], Help("sizes of the levels with attention", least=1)] = ()
    dropout: Annotated[float, Help("in the residual blocks", least=0, most=0.9)] = 0.0
    time_scale: Annotated[int, Help("the U-Net's timestep is t times this", least=1)] = 1000

    def __post_init__(self) -> None:
        if not self.channels or any(width % 8 for width in self.channels):
            raise ValueError("channels must be multiples of 8")


def unet_for(size: int) -> dict[str, tuple[int, ...]]:
    """The settings of `model=unet_auto`: levels down to about 4 pixels, wide below 32, and attention near 16."""
    sizes = [size]
    while sizes[-1] > 16 or (sizes[-1] >= 8 and sizes[-1] % 2 == 0):
        sizes.append(sizes[-1] // 2)
    return {
        "model.channels": (128, *(256 if side < 32 else 128 for side in sizes[1:])),
        "model.attention": tuple(side for side in sizes[1:] if 12 <= side < 24),
    }


@dataclass(frozen=True)
class ImageEval(Eval):
    features: Annotated[Features, Help("in which samples are scored")] = "inception"
    weights: Annotated[str | None, Help("Inception's weights file, or DINOv2's folder")] = None
    select: Annotated[
        Literal["distance", "kid", "auto"],
        Help("kid: against held-out pictures, and never a model that copies; auto: kid below 10,000 pictures"),
    ] = "distance"


@dataclass(frozen=True)
class PointData:
    source: Annotated[Shape, Help("the 2D data set")] = "s_curve"
    noise: Annotated[Origin, Help("where the flow starts; auto: the other moon for moons, else Gaussian")] = "auto"
    limit: Annotated[int | None, Help("train on this many points; default: always fresh ones", least=1)] = None

    @property
    def gaussian_noise(self) -> bool:
        return self.noise == "gaussian" or (self.noise == "auto" and self.source != "moons")


@dataclass(frozen=True)
class Mlp:
    width: Annotated[int, Help("of the hidden layers", least=1)] = 128
    layers: Annotated[int, Help("hidden layers", least=1)] = 3
    dropout: Annotated[float, Help("after each hidden layer", least=0, most=0.9)] = 0.0


@dataclass(frozen=True)
class PointEval(Eval):
    n: Annotated[int, Help("points in an evaluation", least=2, most=20_000)] = 2048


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


@dataclass(frozen=True)
class Sections:
    data: type
    model: type
    sample: type
    eval: type


SECTIONS = {
    "images": Sections(ImageData, UNet, Sampling, ImageEval),
    "points": Sections(PointData, Mlp, Sampling, PointEval),
    "text": Sections(TextData, Bert, TextSampling, TextEval),
}
