"""Images, as the trainer sees them."""

from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from imgflow.config.resolve import Config
from imgflow.config.schema import Sampling
from imgflow.flow.path import per_sample
from imgflow.images.codecs import Pixels
from imgflow.images.data.audit import classes_of, description, summary
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.dataset import load_images
from imgflow.images.data.holdout import split_rows
from imgflow.images.data.settings import ImageData
from imgflow.images.metrics.features import DISTANCES, Extractor, extractor
from imgflow.images.metrics.scoring import Real, Scorer
from imgflow.images.model import ImageModel
from imgflow.images.networks.unet import UNet, unet_config
from imgflow.images.output import write_grid
from imgflow.images.settings import ImageEval
from imgflow.models.card import Card
from imgflow.models.conditions import Label
from imgflow.models.weights import copy_weights
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import upload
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
        self.classes = classes_of(images)
        self.rows = split_rows(images, config.eval.select)
        self.held_out, self.selection = len(self.rows.held_out), Selection(DISTANCES[config.eval.features])
        if self.rows.select:
            self.selection = Selection("kid", limits={"copied": MAX_COPIED})
        labels = self.classes and images.labels[: images.audit.train].tolist()
        self.real = Real(images, self.rows, self.data.augment)
        selects = [self.real.held_out_digest] if self.rows.select else []
        self.fingerprint = fingerprint(images.audit.content, labels, *selects)
        self.model = self._new_model(origin)
        self.conditions = dict(self.model.conditions)
        if self.classes:
            self.conditions["label"] = Label(self.classes, self.data.label_dropout, torch.from_numpy(images.labels))
        self.augmentation = Augmentation(self.data.augment, self.data.augment_probability)
        self._scorers: dict[int, Scorer] = {}

    @property
    def summary(self) -> str:
        return summary(self.images, self.rows)

    def _new_model(self, origin: ImageModel | None) -> ImageModel:
        info = description(self.images)
        info["guidable"] |= bool(self.config.condition.build().dropout)
        network = origin.denoiser.network if origin else None
        model = ImageModel(Card.of(self.config, info, origin.card if origin else None), self.ranks.device, network)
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
            self._scorers[n] = Scorer(self._extractor, self.real, n, self.ranks)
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
