"""What the user is told about a data set, and what a model remembers of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.dataset import ImageSet, load_images
from imgflow.images.data.holdout import Rows
from imgflow.images.data.settings import Crop, ImageData, PictureReading, as_size
from imgflow.images.data.sources import public_name
from imgflow.models.card import Card
from imgflow.sources.layout import some, summarise


class InputInfo(TypedDict, total=False):
    """What a card says of the input of a built-in condition."""

    channels: int
    noise: float  # its spread around the input, if the flow starts there
    levels: tuple[float, float] | None
    standard: dict[str, Any]  # the arguments of `Standardised`


class VaeInfo(TypedDict):
    source: str  # its id, or the name of its folder
    content: str
    factor: int
    standard: dict[str, Any]  # of its latents


class ImageInfo(TypedDict, total=False):
    """What a model's card says of its data. A pretrained DDPM knows only its shape."""

    shape: list[int]
    classes: list[str]
    guidable: bool
    augmented: bool  # whether the network takes the parameters of EDM's augmentation
    source: str | None  # unless it is a local path
    crop: Crop
    limit: int | None
    levels: tuple[float, float] | None
    content: str
    input: InputInfo
    vae: VaeInfo
    standard: dict[str, Any]  # of fields: the arguments of `Standardised`
    channels: list[str]  # of fields
    periodic: list[bool]  # of fields, as in `Inputs`


def classes_of(images: ImageSet) -> list[str]:
    """The classes to condition on, which are none unless `data.labels` asks for them."""
    data, audit = images.data, images.audit
    if not data.labels:
        return []
    if audit.no_labels:
        raise UserError(f"data.labels=true can't be used with {data.source}. {audit.no_labels}")
    if unlabelled := int((images.labels[: audit.train] < 0).sum()):
        raise UserError(
            f"data.labels=true needs a class for every picture, and {unlabelled:,} in {data.source} have none. Put "
            "each class in a subfolder of its own, or give each picture a label in a table."
        )
    return audit.classes


def summary(images: ImageSet, rows: Rows) -> str:
    """One line, with all that a user must not miss."""
    audit = images.audit
    kind = f"{'grey' if audit.channels == 1 else 'colour'} pictures of {images.shape[1]}x{images.shape[2]}"
    leaked = int(np.isin(images.groups[rows.held_out], images.groups[rows.train]).sum())
    counts = {
        "validation pictures have a duplicate or near duplicate in training": leaked,
        "classes": len(classes_of(images)),
        "bad files left out": len(audit.bad),
        "pictures lose all their contrast": audit.flattened,
    }
    notes = [f"{count:,} {what}" for what, count in counts.items() if count]
    if audit.levels:
        notes.append("black and white are data.range=[{:.7g},{:.7g}]".format(*audit.levels))
    if audit.ignored:
        notes.append(f"ignored: {summarise(audit.ignored)}")
    return "; ".join([f"{len(rows.train):,} {kind}, and {len(rows.held_out):,} for validation", *notes])


def findings(images: ImageSet) -> list[str]:
    """The lines of `imgflow prepare`."""
    audit, labels = images.audit, images.labels[: images.audit.train]
    counts = np.bincount(labels[labels >= 0], minlength=len(audit.classes))
    classes = some([f"{name} ({count:,})" for name, count in zip(audit.classes, counts, strict=True)])
    near = audit.train - len(np.unique(images.groups[: audit.train])) - audit.duplicates
    lines = [
        f"sizes       {some([f'{size} ({count:,})' for size, count in audit.sizes.items()])}",
        f"classes     {f'none. {audit.no_labels}' if audit.no_labels else classes}",
        f"duplicates  {audit.duplicates:,} exact, and {max(near, 0):,} near",
        f"bad files   {some(audit.bad)}",
        f"ignored     {summarise(audit.ignored, 50)}",
    ]
    if audit.levels and audit.extremes:
        numbers = *audit.levels, *audit.extremes
        lines.append("levels      black is {:g}, white is {:g}; the values run from {:g} to {:g}".format(*numbers))
    return lines


def description(images: ImageSet) -> ImageInfo:
    data, audit = images.data, images.audit
    return {
        "shape": list(images.shape),
        "classes": classes_of(images),
        "guidable": bool(data.labels and data.label_dropout),
        "augmented": data.augment == "edm",
        "source": public_name(data.source),
        "crop": data.crop,
        "limit": data.limit,
        "levels": audit.levels,
        "content": audit.content,
    }


def named_data(source: str, reading: PictureReading, **settings: Any) -> ImageData:
    """For pictures that a command names."""
    return ImageData(source, **reading.changed(PictureReading) | settings)


def reference_images(
    named: str | None, reading: PictureReading, crop: Crop | None, card: Card[ImageInfo], run: Mapping[str, Any]
) -> ImageSet:
    """The named pictures, or else those that a model trained on, preprocessed as for training."""
    described, (channels, *sides) = card.data, card.data["shape"]
    if named:
        crop, levels = crop or described.get("crop", "center"), reading.range or described.get("levels")
        return load_images(named_data(named, reading, size=as_size(sides), channels=channels, crop=crop, range=levels))
    if not (source := run.get("data.source") or described.get("source")):
        raise UserError("This model does not say where its data is. Name the real pictures with reference=.")
    data = ImageData.of({**card.training, **run}, source=source, **reading.changed(PictureReading))
    images = load_images(replace(data, crop=crop or data.crop, skip_bad=True))
    if images.audit.content != described["content"] and not crop:
        raise UserError(f"{source} has changed since the model was trained. To use it, name it with reference=.")
    return images
