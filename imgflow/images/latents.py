"""What a run needs for an autoencoder: which one it is, and the cached latents."""

from dataclasses import asdict

import numpy as np

from imgflow.config.recipes import without_folder
from imgflow.errors import UserError
from imgflow.images.codecs import Pixels
from imgflow.images.data.audit import VaeInfo
from imgflow.images.data.dataset import ImageSet
from imgflow.images.data.encoded import encoded
from imgflow.images.data.settings import ImageData
from imgflow.images.model import ImageModel
from imgflow.images.networks.vae import Vae
from imgflow.runtime.ranks import Ranks


def choose_vae(data: ImageData, origin: ImageModel | None) -> Vae | None:
    """A model that is fine-tuned brings its own."""
    inherited = origin and origin.vae and data.vae == origin.card.data["vae"]["source"]
    vae = origin.vae if origin and inherited else Vae.open(data.vae) if data.vae else None
    if origin and (vae and vae.content) != (origin.vae and origin.vae.content):
        raise UserError("init_from was trained with another data.vae. Leave that setting out.")
    if vae and any(side % (factor := vae.layout[1]) for side in data.sides):
        raise UserError(f"This autoencoder takes sides that are multiples of {factor}. Set data.size to one.")
    return vae


def latents_of(images: ImageSet, vae: Vae, ranks: Ranks, origin: ImageModel | None) -> tuple[np.ndarray, VaeInfo]:
    found = encoded(images, "latents", vae.content, lambda pixels: vae.encode(Pixels().encode(pixels)), ranks)
    standard = origin.card.data["vae"]["standard"] if origin else asdict(found.standard)
    source = without_folder(images.data.vae)
    return found.values, VaeInfo(source=source, content=vae.content, factor=vae.layout[1], standard=standard)
