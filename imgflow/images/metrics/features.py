"""The features in which images are compared. Each takes uint8 N x C x H x W and computes in plain fp32."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from imgflow.errors import UserError, first_line
from imgflow.models.weights import weights_hash
from imgflow.runtime.console import Progress, say
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import arithmetic, upload
from imgflow.runtime.hub import loading_transformer
from imgflow.runtime.ranks import Ranks

DINOV2 = "facebook/dinov2-small"
POOLED = {"dinov2": ("Dinov2Model", DINOV2), "resnet": ("ResNetModel", "microsoft/resnet-50")}
MAX_PIXEL_SIDE = 32
DISTANCES = {"inception": "fid", "dinov2": "fd_dinov2", "resnet": "fd_resnet", "pixels": "fd_pixels"}


@dataclass(frozen=True)
class Extractor:
    name: str
    identity: str  # of the weights and the preprocessing
    network: Callable[[Tensor], Tensor]
    device: torch.device
    classifier: Tensor | None = None  # maps features to Inception's unbiased logits

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        with arithmetic("fp32", self.device):
            parts = images.to(self.device).split(256 if self.device.type == "cuda" else 32)
            return torch.cat([self.network(part) for part in parts]).cpu()


def stored_batches(pixels: np.ndarray, rows: np.ndarray) -> Iterator[Tensor]:
    for start in range(0, len(rows), 256):
        yield rearrange(torch.from_numpy(np.array(pixels[rows[start : start + 256]])), "n h w c -> n c h w")


def gather_features(
    extractor: Extractor, batches: Iterable[Tensor | None], count: int, label: str, ranks: Ranks
) -> Tensor | None:
    """Those of every process's `count` pictures, on the main one. None stands for a batch that was not finite."""
    mine, done = None, 0
    with Progress(label, count, "picture") as progress:
        for batch in batches:
            if batch is None:
                break
            features = extractor(batch)
            mine = features.new_empty(count, features.shape[1]) if mine is None else mine
            mine[done : done + len(batch)] = features
            done += len(batch)
            progress.advance(len(batch))
    shares = ranks.gather((mine, done == count))
    if not shares or not all(whole for _, whole in shares):
        return None
    return mine if len(shares) == 1 else torch.cat([share for share, _ in shares if share is not None])


def extractor(name: str, weights: str | None, size: int, device: torch.device) -> Extractor:
    """`size` is the pictures' longer side."""
    if name == "inception":
        return _inception(weights, device)
    if name in POOLED:
        return _pooled(name, weights, size, device)

    def pixels(images: Tensor) -> Tensor:
        height, width = (min(side, MAX_PIXEL_SIDE) for side in images.shape[2:])
        return nn.functional.adaptive_avg_pool2d(images / 255, (height, width)).flatten(1)

    return Extractor(name, name, pixels, device)


def _inception(weights: str | None, device: torch.device) -> Extractor:
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    path = Path(weights or Path(torch.hub.get_dir(), "checkpoints", Path(URL_INCEPTION_V3).name)).expanduser()
    try:
        if not weights and not path.exists():
            say("Downloading Inception's weights.")
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(URL_INCEPTION_V3, str(path), path.stem.rpartition("-")[2], progress=False)
        # torch-fidelity unpickles the file unchecked, so first see that it holds only tensors.
        torch.load(path, "cpu", weights_only=True)
        network = FeatureExtractorInceptionV3("inception", ["2048"], str(path)).to(device)
    except (OSError, RuntimeError, EOFError, TypeError, pickle.UnpicklingError) as error:
        cause = "it is not a file of plain tensors" if isinstance(error, pickle.UnpicklingError) else first_line(error)
        raise UserError(
            f"FID needs Inception's weights, and {weights or 'their download'} failed: {cause}. The ways out:\n"
            f"  eval.weights=FILE      a copy of {URL_INCEPTION_V3}\n"
            "  eval.features=dinov2   the distance in DINOv2's features, from Hugging Face\n"
            "  eval.features=pixels   the distance in pixels, with no download\n"
            "  eval.every=0           in training: no evaluation, and no best/"
        ) from error
    classifier = network.fc.weight.detach().cpu()
    return Extractor("inception", weights_hash(network), lambda images: network(_rgb(images))[0], device, classifier)


def pretrained(kind: str, name: str, device: torch.device, cure: str) -> Any:
    import transformers

    with loading_transformer(name, cure):
        return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).to(device).eval()


def as_imagenet(images: Tensor, sides: int | tuple[int, int]) -> Tensor:
    """From uint8 to what a network that was trained on ImageNet takes."""
    x = nn.functional.interpolate(_rgb(images) / 255, sides, mode="bicubic", antialias=True).clamp(0, 1)
    mean, std = upload(torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]), x.device)[..., None, None]
    return (x - mean) / std


def _pooled(name: str, weights: str | None, size: int, device: torch.device) -> Extractor:
    kind, default = POOLED[name]
    network = pretrained(
        kind, weights or default, device, "Give its folder as eval.weights, or set eval.features=pixels."
    )
    side = 112 if size <= 64 else 224  # a small picture gains nothing from four times the work

    def features(images: Tensor) -> Tensor:
        return torch.as_tensor(network(as_imagenet(images, side)).pooler_output).flatten(1)

    return Extractor(name, fingerprint(weights_hash(network), side), features, device)


def _rgb(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1)
