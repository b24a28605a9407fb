"""Images, as the trainer sees them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from imgflow.config.resolve import KNOWN_SOURCES, Config
from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.data.augment import distort, mirror
from imgflow.images.data.dataset import ImageSet, load_images
from imgflow.images.data.holdout import split_rows
from imgflow.images.metrics.features import DISTANCES, Extractor, extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.model import ImageModel, from_uint8
from imgflow.images.networks.unet import ImageNetwork, unet_config
from imgflow.models.card import Card
from imgflow.models.trained import copy_weights
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import upload
from imgflow.runtime.hub import is_hub_id
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices
from imgflow.training.task import Examples, Request, Scores, Selection

MAX_COPIED = 0.02
GPU_SHARE = 0.2  # data that takes less of the free memory stays on the GPU


class ImageTask:
    gaussian_noise = True

    def __init__(self, config: Config, ranks: Ranks, origin: ImageModel | None = None) -> None:
        self.config, self.data, self.ranks = config, config.data, ranks
        if not origin and not config.model.own:
            _new_unet(config, channels=3)  # a size that doesn't fit is refused before the long decoding
        self.images = images = load_images(self.data)
        self.classes = _classes(images, self.data.source) if self.data.labels else []
        self.rows = split_rows(images, config.eval.select)
        self.held_out, self.selection = len(self.rows.held_out), Selection(DISTANCES[config.eval.features])
        if self.rows.select:
            self.selection = Selection("kid", limits={"copied": MAX_COPIED})
        labels = self.classes and images.labels[: images.audit.train].tolist()
        selects = [images.digest(self.rows.held_out)] if self.rows.select else []
        self.fingerprint = fingerprint(images.audit.content, labels, *selects)
        self.model = self._new_model(origin)
        self._scorers: dict[int, Scorer] = {}

    @property
    def summary(self) -> str:
        audit = self.images.audit
        kind = f"{'grey' if audit.channels == 1 else 'colour'} pictures of {audit.size}x{audit.size}"
        notes = {"classes": self.classes, "bad files left out": audit.bad, "other files ignored": audit.ignored}
        counts = "".join(f"; {len(items):,} {what}" for what, items in notes.items() if items)
        return f"{len(self.rows.train):,} {kind}, and {self.held_out:,} for validation{counts}"

    def _new_model(self, origin: ImageModel | None) -> ImageModel:
        audit, source = self.images.audit, self.data.source
        description = {
            "shape": [audit.channels, audit.size, audit.size],
            "classes": self.classes,
            "guidable": bool(self.classes and self.data.label_dropout),
            "source": source if source in KNOWN_SOURCES or is_hub_id(source) else None,
            "crop": self.data.crop,
            "limit": self.data.limit,
            "levels": audit.levels,
            "content": audit.content,
        }
        card = Card.of(self.config, description, origin.card if origin else None)
        if origin is None:
            unet = None if self.config.model.own else _new_unet(self.config, audit.channels)
            return ImageModel.create(card, unet, self.ranks.device)
        network = origin.denoiser.network
        stock = isinstance(network, ImageNetwork)
        model = ImageModel.create(card, dict(network.unet.config) if stock else None, self.ranks.device)  # type: ignore[union-attr, arg-type]
        copy_weights(network, model.denoiser.network, skip="extras.label." if origin.classes != self.classes else None)
        return model

    @cached_property
    def _resident(self) -> Tensor | None:
        device, pixels = self.ranks.device, self.images.pixels
        if device.type == "cuda" and pixels.nbytes < GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
            return torch.from_numpy(np.array(pixels)).to(device)
        return None

    def examples(self, request: Request) -> Examples:
        pool, device = torch.from_numpy(self.rows.held_out if request.held_out else self.rows.train), self.ranks.device
        rows = pool[epoch_indices(len(pool), request.seed, request.index * request.size, request.size)[request.rows]]
        if self._resident is None:
            pixels = upload(torch.from_numpy(np.asarray(self.images.pixels[rows.numpy()])), device)
        else:
            pixels = self._resident[upload(rows, device)]
        x = from_uint8(rearrange(pixels, "n h w c -> n c h w"))
        noise, x = request.normal(*x.shape[1:]), mirror(x, self.data.augment, request)
        condition, classes = {}, None
        if self.classes:
            labels = torch.from_numpy(self.images.labels[rows.numpy()])
            labels = upload(labels.where(labels >= 0, len(self.classes)), device)
            condition["label"] = classes = labels.masked_fill(
                request.chance(self.data.label_dropout), len(self.classes)
            )
        if self.data.augment == "edm" and not request.held_out:
            x, condition["augment"] = distort(x, self.data.augment_probability, request)
            # Sampling asks for unchanged pictures, so their noise must stay Gaussian: they pair among themselves.
            classes = condition["augment"].any(1).long() + (0 if classes is None else 2 * classes)
        return Examples(x, noise, condition, classes)

    @cached_property
    def _extractor(self) -> Extractor:
        return extractor(self.config.eval.features, self.config.eval.weights, self.data.size, self.ranks.device)

    def _scorer(self, n: int) -> Scorer:
        if n not in self._scorers:
            real = Real(self.images, self.rows, self.data.augment)
            self._scorers[n] = Scorer(self._extractor, real, n, self.ranks)
        return self._scorers[n]

    def prepare_evaluation(self) -> None:
        self._scorer(self.config.eval.n)

    def score(self, model: ImageModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scores:
        return self._scorer(n).score_model(model, sampling, seed)

    def preview(self, stem: Path) -> Path:
        scorer = self._scorer(self.config.eval.n)
        scorer.draw_nearest(stem.with_name(f"nearest-{stem.name}.png"))
        return scorer.draw_samples(stem.with_suffix(".png"))


def _new_unet(config: Config, channels: int) -> dict[str, object]:
    if config.model.name == "pretrained":
        raise UserError("model=pretrained is the U-Net of a diffusers DDPM. Name one with init_from.")
    return unet_config(config.model.build(), config.data.size, channels)


def _classes(images: ImageSet, source: str) -> Sequence[str]:
    if unlabelled := int((images.labels[: images.audit.train] < 0).sum()):
        raise UserError(
            f"data.labels=true needs a class for every picture, and {unlabelled:,} in {source} have none. Put each "
            "class in a subfolder of its own, or give the table a column called label."
        )
    return images.audit.classes
