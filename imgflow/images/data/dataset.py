"""A data set as one uint8 array: decoded once on all cores, cached, and memory-mapped."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from imgflow.errors import UserError
from imgflow.images.data.decode import OWN_GRID, Decoded, Payload, Preprocessing, decode_all
from imgflow.images.data.duplicates import group_pictures
from imgflow.images.data.levels import Levels, Spread, choose_levels, flattened
from imgflow.images.data.listing import Item, Listing, Split, class_name
from imgflow.images.data.settings import ImageData
from imgflow.images.data.sources import find_pictures
from imgflow.runtime.cache import cached
from imgflow.runtime.console import Progress
from imgflow.runtime.files import fingerprint, read_json, write_json

CACHE_VERSION = 3
MAX_VALIDATION = 2048
CHUNK_ITEMS, CHUNK_BYTES = 128, 32 * 2**20
PARALLEL_FROM = 256  # pictures; for fewer, starting the workers takes longer than the work


@dataclass
class Audit:
    """What decoding found. The array holds the training split, and then the validation split."""

    channels: int = 1
    train: int = 0
    validation: int = 0
    content: str = ""  # a hash of the training split's pixels
    classes: list[str] = field(default_factory=list)
    no_labels: str = ""  # why the source's labels are no classes
    levels: Levels | None = None  # black and white, if there are pictures of more than 8 bits
    extremes: Levels | None = None
    flattened: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    duplicates: int = 0
    bad: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImageSet:
    pixels: np.ndarray  # N x H x W x C
    labels: np.ndarray  # -1 where there is none
    audit: Audit
    data: ImageData
    key: str  # in the cache
    folder: Path

    @property
    def train(self) -> np.ndarray:
        return self.pixels[: self.audit.train]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.audit.channels, *self.data.sides

    @cached_property
    def names(self) -> list[str] | None:
        """Of each row's file, if the pictures are files."""
        names: list[str] | None = read_json(self.folder / "names.json")
        return names

    @cached_property
    def groups(self) -> np.ndarray:
        """Near duplicates share a number, also across the splits."""
        folder = cached("groups", self.key, lambda new: np.save(new / "groups.npy", group_pictures(self.pixels)))
        return np.asarray(np.load(folder / "groups.npy"))

    def digest(self, rows: np.ndarray) -> str:
        return fingerprint([hashlib.sha256(self.pixels[row].tobytes()).hexdigest() for row in rows])


def load_images(data: ImageData) -> ImageSet:
    source = find_pictures(data)
    key = fingerprint(CACHE_VERSION, source.stamp, data.size, data.crop, data.channels, data.limit, data.range)
    folder = cached("images", key, lambda partial: _build(source.open(), data, partial))
    audit = Audit(**read_json(folder / "audit.json"))
    if audit.bad and not (data.skip_bad and audit.train):
        shown = audit.bad[:10]
        if len(audit.bad) > 10:
            shown.append(f"and {len(audit.bad) - 10:,} more, listed in {folder / 'audit.json'}")
        cure = "Mend or remove them" + (", or set data.skip_bad=true." if audit.train else ".")
        raise UserError(
            f"{data.source} has pictures that can't be used. {cure}" + "".join(f"\n  {line}" for line in shown)
        )
    if not audit.train:
        raise UserError(f"{data.source} holds no pictures.")
    shape = (audit.train + audit.validation, *data.sides, audit.channels)
    pixels = np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape)
    return ImageSet(pixels, np.load(folder / "labels.npy"), audit, data, key, folder)


def native_sides(data: ImageData) -> tuple[int, ...]:
    """The height and width of a source's first readable picture."""
    if sides := next(sides_in(find_pictures(data).open().train), None):
        return sides
    raise UserError(f"{data.source} holds no picture that can be read.")


def sides_in(split: Split) -> Iterator[tuple[int, ...]]:
    """Of those of its pictures that can be read."""
    for item in split.read(np.arange(len(split))):
        if isinstance(decoded := decode_all([item.payload], Preprocessing(None))[0], Decoded):
            yield decoded.pixels.shape[:2]


def shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)


def subset(count: int, limit: int | None) -> np.ndarray:
    """A fixed random choice, in order. Files sorted by class would make the first ones unfair."""
    return np.sort(shuffled(count)[:limit])


def chosen_splits(listing: Listing, limit: int | None) -> tuple[Split, Split]:
    most = min(limit or MAX_VALIDATION, MAX_VALIDATION)
    train, validation = listing.train, listing.validation
    return train.only(subset(len(train), limit)), validation.only(subset(len(validation), most))


def _build(listing: Listing, data: ImageData, folder: Path) -> None:
    how, path = Preprocessing(data.sides, data.crop), folder / "pixels.u8"
    how = replace(how, levels=(data.range[0], data.range[1])) if data.range else how
    train, validation = chosen_splits(listing, data.limit)
    found = _decode_into(path, train, validation, how)
    if found.spreads and not data.range and (fitting := choose_levels(found.spreads)) != how.levels:
        how = replace(how, levels=fitting)
        found = _decode_into(path, train, validation, how)
    audit = found.audit
    if found.spreads:
        audit.levels, audit.flattened = how.levels, flattened(found.spreads, how.levels)
        audit.extremes = min(spread.least for spread in found.spreads), max(spread.most for spread in found.spreads)
    audit.channels = data.channels or audit.channels
    if audit.channels == 1:
        _make_grey(path, data.sides[1])
    audit.content = fingerprint(found.digest.hexdigest(), data.size, audit.channels)
    audit.ignored, audit.no_labels = [*listing.ignored, *audit.ignored], listing.no_labels
    if not listing.no_labels:
        names = {label for label in found.labels[: audit.train] if label is not None}
        audit.classes = list(listing.classes or sorted(names, key=lambda x: x.zfill(20) if x.isdigit() else x))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(audit.classes)}
    np.save(folder / "labels.npy", np.array([numbers.get(label, -1) for label in found.labels], np.int64))
    audit.sizes, audit.duplicates = dict(found.sizes.most_common()), audit.train - len(found.distinct)
    np.save(folder / "aspects.npy", np.array(found.aspects))
    np.save(folder / "positions.npy", np.array(found.positions, np.int64))
    write_json(folder / "names.json", found.names if listing.named else None)
    write_json(folder / "audit.json", asdict(audit))


class _Findings:
    def __init__(self) -> None:
        self.audit, self.digest = Audit(), hashlib.sha256()
        self.names: list[str] = []
        self.aspects: list[float] = []  # width over height, before the crop
        self.positions: list[int] = []  # among the listed pictures, of those that are kept
        self.labels: list[str | None] = []
        self.sizes: Counter[str] = Counter()
        self.distinct: set[int] = set()
        self.spreads: list[Spread] = []

    def add(self, name: str, label: str | None, decoded: Decoded | str, training: bool, file: BinaryIO) -> None:
        if isinstance(decoded, str):
            if decoded == OWN_GRID:
                self.audit.ignored.append(name)
            else:
                self.audit.bad.append(f"{name}: {decoded}")
            return
        pixels, raw = decoded.pixels, decoded.pixels.tobytes()
        file.write(raw)
        self.positions.append(len(self.labels) + len(self.audit.ignored) + len(self.audit.bad))
        self.labels.append(label)
        self.names.append(name)
        self.aspects.append(decoded.aspect)
        if not training:
            self.audit.validation += 1
            return
        self.audit.train += 1
        self.digest.update(raw)
        self.distinct.add(hash(raw))
        self.sizes["{}x{}".format(*decoded.original)] += 1
        if self.audit.channels == 1 and (pixels != pixels[..., :1]).any():
            self.audit.channels = 3
        if decoded.spread:
            self.spreads.append(decoded.spread)


def _decode_into(path: Path, train: Split, validation: Split, how: Preprocessing) -> _Findings:
    both, findings = Split.joined([train, validation]), _Findings()
    with path.open("wb") as file, Progress("decoding", len(both), "picture") as progress:
        for row, (name, decoded) in enumerate(_decoded(both.read(np.arange(len(both))), len(both), how)):
            findings.add(name, class_name(both.labels[row]), decoded, row < len(train), file)
            progress.advance()
    return findings


def _decoded(items: Iterable[Item], total: int, how: Preprocessing) -> Iterator[tuple[str, Decoded | str]]:
    """In order. Only a few chunks are under way at a time, so memory does not grow with the data."""
    waiting: deque[str] = deque()

    def chunks() -> Iterator[list[Payload]]:
        chunk: list[Payload] = []
        size = 0
        for name, payload in items:
            waiting.append(name)
            chunk.append(payload)
            size += len(payload) if isinstance(payload, bytes) else 0
            if len(chunk) == min(CHUNK_ITEMS, total // 64 + 1) or size > CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        yield chunk

    workers = -1 if total >= PARALLEL_FROM else 1
    with Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=5) as pool:
        for decoded in chain.from_iterable(pool(delayed(decode_all)(chunk, how) for chunk in chunks())):
            yield waiting.popleft(), decoded


def _make_grey(path: Path, width: int) -> None:
    grey = path.with_suffix(".grey")
    with path.open("rb") as source, grey.open("wb") as target:
        while block := source.read(3 * width * 4096):
            target.write(Image.frombytes("RGB", (width, len(block) // (3 * width)), block).convert("L").tobytes())
    grey.replace(path)
