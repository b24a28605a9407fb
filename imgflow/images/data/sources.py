"""Which reader a `data.source` needs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from imgflow.images.data import celeba
from imgflow.images.data.arrays import CIFAR_FOLDER, list_arrays, list_cifar10, list_digits, list_parquet
from imgflow.images.data.folders import FOLDER_LABELS, list_pictures
from imgflow.images.data.listing import Listing, Split
from imgflow.images.data.settings import BUILT_IN_SOURCES, ImageData
from imgflow.runtime.cache import cache_root
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import is_hub_id
from imgflow.sources import archives
from imgflow.sources.layout import Formats, Layout, read_layout
from imgflow.sources.metadata import is_metadata
from imgflow.sources.names import BUILT_IN_PREFIX, Source, built_in, find_source, hub_source, stamp
from imgflow.sources.splits import TEST, TRAIN, VALID

HUB_IDS = {"cifar10": "uoft-cs/cifar10", "celeba": "flwrlabs/celeba"}
SUFFIXES = {
    # The last few can't be read. They count as pictures so that they are named, and not passed over.
    "pictures": (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
        *(".pnm", ".avif", ".jp2", ".tga", ".heic", ".heif", ".jxl", ".dcm"),
    ),
    "archives": archives.SUFFIXES,
    "parquet": (".parquet",),
    "arrays": (".npz", ".npy"),
}
FORMAT_OF = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
HINT = (
    "Give a folder of pictures, a zip, tar, parquet or npz file, a Hugging Face data set id, or one of digits, "
    "cifar10 and celeba."
)


def format_of(name: str) -> str | None:
    lower = name.lower()
    kind = "archives" if lower.endswith(".tar.gz") else FORMAT_OF.get(lower[lower.rfind(".") :])
    return None if kind == "parquet" and is_metadata(name) else kind


FORMATS = Formats(format_of, f"is not a data set: it holds no pictures. {HINT}", "pictures", tests=False, alike=True)


class Pictures(NamedTuple):
    stamp: str  # changes whenever the listing may have, and is cheap to take
    open: Callable[[], Listing]


def public_name(source: str) -> str | None:
    """The source, if it means the same on another machine."""
    return source if source.removeprefix(BUILT_IN_PREFIX) in BUILT_IN_SOURCES or is_hub_id(source) else None


def find_pictures(data: ImageData) -> Pictures:
    name = built_in(data.source, BUILT_IN_SOURCES, format_of)
    if name == "digits":
        return Pictures(name, list_digits)
    if name == "cifar10_torchvision":
        return Pictures(name, lambda: list_cifar10(cache_root() / "downloads", download=True))
    source = hub_source(HUB_IDS[name], data.subset) if name else find_source(data.source, data.subset, HINT)
    reading = data.subset, data.format, data.splits, data.quoted, data.label_column
    key = fingerprint(source.stamp(), stamp(celeba.partition_beside(source.path)), reading)
    return Pictures(key, lambda: _listing(source, data))


def _listing(source: Source, data: ImageData) -> Listing:
    if (path := source.path) and path.name == CIFAR_FOLDER:
        return list_cifar10(path.parent, download=False)
    if path and (path / CIFAR_FOLDER).is_dir() and not data.format:
        others = [name for name in source.files if not name.startswith(CIFAR_FOLDER)]
        return replace(list_cifar10(path, download=False), ignored=others)
    layout = read_layout(source, FORMATS, data)
    if data.splits != "none":
        layout = celeba.official_split(layout, path, is_celeba=data.crop != "center")
    train, held_out = layout.splits[TRAIN], layout.splits.get(VALID) or layout.splits.get(TEST, {})
    loose_train, loose_held_out = (files if _is_loose(files) else {} for files in (train, held_out))
    if loose_train:
        listing = list_pictures(layout, loose_train, loose_held_out, data)
    else:
        listing = _list_packed(layout, train, replace(data, splits="none") if held_out else data)
        listing = replace(listing, ignored=[*layout.others, *listing.ignored])
    if held_out and not (loose_train and loose_held_out):
        whole = replace(data, splits="none")
        found = list_pictures(layout, held_out, {}, whole) if loose_held_out else _list_packed(layout, held_out, whole)
        listing = replace(listing, validation=found.train)
    return listing


def _is_loose(files: Iterable[str]) -> bool:
    """The files of one split are all of one format."""
    return format_of(next(iter(files), "")) == "pictures"


def _list_packed(layout: Layout, names: Iterable[str], data: ImageData) -> Listing:
    """Parquet files, or arrays. Their pictures have no folders, so they keep their own labels."""
    data = replace(data, label_column=None) if data.label_column == FOLDER_LABELS else data
    parts: list[Listing] = []
    cells: list[Any] = []
    for name in names:
        path = Path(str(layout.read(name)))
        part, splits = list_parquet(path, data) if format_of(name) == "parquet" else (list_arrays(path, data), [])
        parts.append(part)
        cells += splits
    listing = Listing(
        Split.joined([part.train for part in parts]),
        Split.joined([part.validation for part in parts]),
        parts[0].classes,
        [name for part in parts for name in part.ignored],
        next((part.no_labels for part in parts if part.no_labels), ""),
    )
    return listing if data.splits == "none" else listing.split_by(cells)
