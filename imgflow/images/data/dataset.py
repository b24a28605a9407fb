"""A data set as one uint8 array: decoded once on all cores, cached, and memory-mapped."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from imgflow.errors import UserError
from imgflow.images.data.decode import Decoded, Payload, Preprocessing, decode_all
from imgflow.images.data.listing import Item, Listing, Split
from imgflow.images.data.settings import ImageData
from imgflow.images.data.sources import find_source
from imgflow.runtime.cache import cached
from imgflow.runtime.console import Progress
from imgflow.runtime.files import fingerprint, read_json, write_json

CACHE_VERSION = 1
MAX_VALIDATION = 2048
CHUNK_ITEMS, CHUNK_BYTES = 128, 32 * 2**20
PARALLEL_FROM = 256  # pictures; for fewer, starting the workers takes longer than the work


@dataclass
class Audit:
    """What decoding found. The array holds the training split, and then the validation split."""

    size: int
    channels: int = 1
    train: int = 0
    validation: int = 0
    content: str = ""  # a hash of the training split's pixels
    classes: list[str] = field(default_factory=list)
    levels: tuple[float, float] | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    duplicates: int = 0
    bad: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImageSet:
    pixels: np.ndarray  # N x H x W x C
    labels: np.ndarray  # -1 where there is none
    audit: Audit

    @property
    def train(self) -> np.ndarray:
        return self.pixels[: self.audit.train]

    def digest(self, rows: np.ndarray) -> str:
        return fingerprint([hashlib.sha256(self.pixels[row].tobytes()).hexdigest() for row in rows])


def load_images(data: ImageData, levels: tuple[float, float] | None = None) -> ImageSet:
    source = find_source(data.source, is_celeba=data.crop != "center")
    key = fingerprint(CACHE_VERSION, source.stamp, data.size, data.crop, data.channels, data.limit, levels)
    folder = cached("images", key, lambda partial: _build(source.open(), data, levels, partial))
    audit = Audit(**read_json(folder / "audit.json"))
    if audit.bad and not (data.skip_bad and audit.train):
        shown = [
            *audit.bad[:10],
            *[f"and {len(audit.bad) - 10:,} more, listed in {folder / 'audit.json'}"] * (len(audit.bad) > 10),
        ]
        cure = "Mend or remove them" + (", or set data.skip_bad=true." if audit.train else ".")
        raise UserError(
            f"{data.source} has pictures that can't be used. {cure}" + "".join(f"\n  {line}" for line in shown)
        )
    if not audit.train:
        raise UserError(f"{data.source} holds no pictures.")
    shape = (audit.train + audit.validation, audit.size, audit.size, audit.channels)
    return ImageSet(np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape), np.load(folder / "labels.npy"), audit)


def native_size(source: str) -> int:
    """The shorter side of a source's first readable picture."""
    for item in find_source(source).open().train.items():
        if isinstance(decoded := decode_all([item.fetch()], Preprocessing(None))[0], Decoded):
            return len(decoded.pixels)
    raise UserError(f"{source} holds no picture that can be read.")


def subset(count: int, limit: int | None) -> np.ndarray:
    """A fixed random choice, in order. Files sorted by class would make the first ones unfair."""
    return np.sort(np.random.RandomState(0).permutation(count)[:limit])


def _build(listing: Listing, data: ImageData, levels: tuple[float, float] | None, folder: Path) -> None:
    how, path = Preprocessing(data.size, data.crop), folder / "pixels.u8"
    how = replace(how, levels=levels) if levels else how
    found = _decode_into(path, listing, data.limit, how)
    if found.extremes and not levels and (fitting := _levels_for(*found.extremes)) != how.levels:
        how = replace(how, levels=fitting)
        found = _decode_into(path, listing, data.limit, how)
    audit = found.audit
    audit.levels, audit.ignored = how.levels if found.extremes else None, list(listing.ignored)
    audit.channels = data.channels or audit.channels
    if audit.channels == 1:
        _make_grey(path, data.size)
    audit.content = fingerprint(found.digest.hexdigest(), data.size, audit.channels)
    names = {label for label in found.labels[: audit.train] if label is not None}
    audit.classes = list(listing.classes or sorted(names, key=lambda name: name.zfill(20) if name.isdigit() else name))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(audit.classes)}
    np.save(folder / "labels.npy", np.array([numbers.get(label, -1) for label in found.labels], np.int64))
    audit.sizes, audit.duplicates = dict(found.sizes.most_common()), audit.train - len(found.distinct)
    write_json(folder / "audit.json", asdict(audit))


class _Findings:
    def __init__(self, size: int) -> None:
        self.audit, self.digest = Audit(size), hashlib.sha256()
        self.labels: list[str | None] = []
        self.sizes: Counter[str] = Counter()
        self.distinct: set[int] = set()
        self.extremes: tuple[float, float] | None = None

    def add(self, item: Item, decoded: Decoded | str, training: bool, file: BinaryIO) -> None:
        if isinstance(decoded, str):
            self.audit.bad.append(f"{item.name}: {decoded}")
            return
        pixels, raw = decoded.pixels, decoded.pixels.tobytes()
        file.write(raw)
        self.labels.append(item.label)
        if not training:
            self.audit.validation += 1
            return
        self.audit.train += 1
        self.digest.update(raw)
        self.distinct.add(hash(raw))
        self.sizes["{}x{}".format(*decoded.original)] += 1
        if self.audit.channels == 1 and (pixels != pixels[..., :1]).any():
            self.audit.channels = 3
        if decoded.extremes:
            both = (*decoded.extremes, *(self.extremes or ()))
            self.extremes = min(both), max(both)


def _decode_into(path: Path, listing: Listing, limit: int | None, how: Preprocessing) -> _Findings:
    assert how.size
    validation = listing.validation or Split(0, list)
    rows = subset(listing.train.count, limit), subset(validation.count, min(limit or MAX_VALIDATION, MAX_VALIDATION))
    items, total = chain(listing.train.chosen(rows[0]), validation.chosen(rows[1])), len(rows[0]) + len(rows[1])
    findings = _Findings(how.size)
    with path.open("wb") as file, Progress("decoding", total, "picture") as progress:
        for position, (item, decoded) in enumerate(_decoded(items, total, how)):
            findings.add(item, decoded, position < len(rows[0]), file)
            progress.advance()
    return findings


def _decoded(items: Iterator[Item], total: int, how: Preprocessing) -> Iterator[tuple[Item, Decoded | str]]:
    """In order. Only a few chunks are under way at a time, so memory does not grow with the data."""
    waiting: deque[Item] = deque()

    def chunks() -> Iterator[list[Payload]]:
        chunk: list[Payload] = []
        size = 0
        for item in items:
            waiting.append(item)
            chunk.append(payload := item.fetch())
            size += len(payload) if isinstance(payload, bytes) else 0
            if len(chunk) == min(CHUNK_ITEMS, total // 64 + 1) or size > CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        yield chunk

    workers = -1 if total >= PARALLEL_FROM else 1
    with Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=5) as pool:
        for decoded in chain.from_iterable(pool(delayed(decode_all)(chunk, how) for chunk in chunks())):
            yield waiting.popleft(), decoded


def _levels_for(low: float, high: float) -> tuple[float, float]:
    """Black and white for a whole data set: 12-bit data in 16-bit files has its white at 4095."""
    if low < 0:
        return low, max(high, low + 1e-9)
    return 0.0, 1.0 if high <= 1 else 2.0 ** max(8, math.ceil(math.log2(high + 1))) - 1


def _make_grey(path: Path, size: int) -> None:
    grey = path.with_suffix(".grey")
    with path.open("rb") as source, grey.open("wb") as target:
        while block := source.read(3 * size * 4096):
            target.write(Image.frombytes("RGB", (size, len(block) // (3 * size)), block).convert("L").tobytes())
    grey.replace(path)
