"""Images, as the trainer sees them."""

from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.flow.path import per_sample
from imgflow.images.codecs import Pixels
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.dataset import ImageSet, load_images
from imgflow.images.data.holdout import split_rows
from imgflow.images.data.settings import ImageData
from imgflow.images.metrics.features import DISTANCES, Extractor, extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.model import ImageInfo, ImageModel
from imgflow.images.networks.unet import UNet, unet_config
from imgflow.images.output import write_grid
from imgflow.images.settings import ImageEval
from imgflow.models.card import Card
from imgflow.models.conditions import Label
from imgflow.models.weights import copy_weights
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import upload
from imgflow.runtime.hub import is_hub_id
from imgflow.runtime.ranks import Ranks
from imgflow.runtime.seeds import epoch_indices
from imgflow.training.task import Examples, Request, Scored, Selection

MAX_COPIED = 0.02
MAX_CLASSES = 2**20
GPU_SHARE = 0.2  # data that takes less of the free memory stays on the GPU


class ImageTask:
    gaussian_noise = True

    def __init__(self, config: Config[ImageData, ImageEval], ranks: Ranks, origin: ImageModel | None = None) -> None:
        self.config, self.data, self.ranks = config, config.data, ranks
        if not origin and not config.model.own and isinstance(unet := config.model.build(), UNet):
            unet_config(unet, self.data.size, channels=3)  # a size that doesn't fit is refused before the long decoding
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
        self.conditions = dict(self.model.conditions)
        if self.classes:
            self.conditions["label"] = Label(self.classes, self.data.label_dropout, torch.from_numpy(images.labels))
        self.augmentation = Augmentation(self.data.augment, self.data.augment_probability)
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
        description: ImageInfo = {
            "shape": [audit.channels, audit.size, audit.size],
            "classes": self.classes,
            "guidable": bool((self.classes and self.data.label_dropout) or self.config.condition.build().dropout),
            "augmented": self.data.augment == "edm",
            "source": source if source in ImageModel.schema.sources or is_hub_id(source) else None,
            "crop": self.data.crop,
            "limit": self.data.limit,
            "levels": audit.levels,
            "content": audit.content,
        }
        network = origin.denoiser.network if origin else None
        model = ImageModel(
            Card.of(self.config, description, origin.card if origin else None), self.ranks.device, network
        )
        if origin and network:
            changed = [name for name in model.conditions if origin.conditions.get(name) != model.conditions[name]]
            copy_weights(network, model.denoiser.network, skip=tuple(f"extras.{name}." for name in changed))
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
        augmentation = (
            self.augmentation._replace(kind="none")
            if request.held_out and self.data.augment == "edm"
            else self.augmentation
        )
        noise = request.normal(*self.model.inputs.shape)
        # The order of the draws is part of a run's format.
        draws = [] if augmentation.kind == "edm" else augmentation.draw(request)
        hides = {name: request.chance(condition.dropout) for name, condition in self.conditions.items()}
        x, parameters = request.compiled(_prepared)(
            pixels, self.model.codec, augmentation, draws or augmentation.draw(request)
        )
        values, classes = {}, []
        if parameters is not None:
            # Sampling asks for unchanged pictures, so their noise must stay Gaussian: they pair among themselves.
            values["augment"], classes = parameters, [parameters.any(1).long()]
        for name, condition in self.conditions.items():
            value = upload(condition.for_training(x, rows), device)
            values[name] = torch.where(per_sample(hides[name], value), condition.hidden(value), value)
            own = condition.pairing_classes(values[name])
            classes.insert(0, torch.arange(len(x), device=device) if own is None else own)
        return Examples(x, noise, values, reduce(lambda a, b: a * MAX_CLASSES + b, classes) if classes else None)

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

    def score(self, model: ImageModel, sampling: Sampling, n: int, seed: int, final: bool) -> Scored:
        measured = self._scorer(n).score_model(model, sampling, seed)

        def preview(stem: Path) -> Path:
            measured.draw_nearest(stem.with_name(f"nearest-{stem.name}.png"))
            return write_grid(measured.shown, stem.with_suffix(".png"))

        return Scored(measured.scores, preview)


def _prepared(
    pixels: Tensor, codec: Pixels, augment: Augmentation, draws: list[Tensor]
) -> tuple[Tensor, Tensor | None]:
    return augment(codec.encode(pixels.movedim(3, 1)), draws)


def _classes(images: ImageSet, source: str) -> list[str]:
    if unlabelled := int((images.labels[: images.audit.train] < 0).sum()):
        raise UserError(
            f"data.labels=true needs a class for every picture, and {unlabelled:,} in {source} have none. Put each "
            "class in a subfolder of its own, or give the table a column called label."
        )
    return images.audit.classes
