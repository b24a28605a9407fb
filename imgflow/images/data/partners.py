"""What goes with each picture: its partner in another source, or numbers from its table."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from posixpath import basename, splitext
from typing import Any, NamedTuple

import numpy as np

from imgflow.errors import UserError
from imgflow.images.data.dataset import ImageSet, chosen_splits, load_images
from imgflow.images.data.listing import Split
from imgflow.images.data.sources import find_pictures
from imgflow.runtime.cache import cached
from imgflow.runtime.files import fingerprint
from imgflow.sources.layout import some
from imgflow.sources.numbers import number

ASPECT_TOLERANCE = 0.05  # for the rounding of a small picture's sides


class Partners(NamedTuple):
    pixels: np.ndarray
    rows: np.ndarray  # of these pixels, for each row of the data
    spare: Sequence[str] = ()  # the files that go with none


def picture_partners(images: ImageSet, source: str, **reading: Any) -> tuple[ImageSet, Partners]:
    """Cropped and scaled as the pictures are. `reading` has other `data` settings."""
    own: dict[str, Any] = dict.fromkeys(["channels", "subset", "format", "label_column"]) | reading
    data = replace(images.data, source=source, **own)
    by_name = images.names and find_pictures(replace(data, splits="none")).open().named
    inputs = load_images(replace(data, splits="none", limit=None) if by_name else data)
    if images.names and inputs.names:
        rows, spare = match_names(images.names, inputs.names, source)
        return inputs, Partners(inputs.pixels, rows, () if data.limit else spare)
    if bad := [*images.audit.bad, *inputs.audit.bad]:
        raise UserError(f"Rows are paired by their order, so none can be left out. Mend {some(bad, 3)}.")
    wanted, offered = ((part.audit.train, part.audit.validation) for part in (images, inputs))
    return inputs, Partners(inputs.pixels, match_rows(wanted, offered, images.data.source, source))


def require_same_aspects(images: ImageSet, inputs: ImageSet, rows: np.ndarray) -> None:
    """Otherwise the two crops would show different parts."""
    mine, theirs = (np.load(part.folder / "aspects.npy") for part in (images, inputs))
    if len(odd := np.flatnonzero(np.abs(np.log(mine / theirs[rows])) > ASPECT_TOLERANCE)):
        names = [images.names[row] if images.names else f"row {row}" for row in odd]
        raise UserError(
            f"In {inputs.data.source}, the partners of {some(names, 5)} have another ratio of width to height, so the "
            "pairs would not line up. Crop or scale both sides to one shape."
        )


def match_names(wanted: Sequence[str], offered: Sequence[str], source: str) -> tuple[np.ndarray, list[str]]:
    """Where each name is among those offered, and those that are left. Suffixes and outer folders may differ."""

    def matches(key: Callable[[Sequence[str]], Iterable[str]]) -> list[int | None]:
        mine, theirs = ([unicodedata.normalize("NFC", name) for name in key(names)] for names in (wanted, offered))
        doubtful = {name for names in (mine, theirs) for name, count in Counter(names).items() if count > 1}
        rows = {name: row for row, name in enumerate(theirs) if name not in doubtful}
        return [rows.get(name) for name in mine]

    keys = (lambda names: names, _stems, _below_shared_folder, _without_folders)
    rows = min((matches(key) for key in keys), key=lambda found: found.count(None))
    if alone := [name for name, row in zip(wanted, rows, strict=True) if row is None]:
        raise UserError(
            f"{source} needs one file of the same name for each of the data's, and has none, or several, for "
            f"{some(alone)}. Add the partners, or remove those files."
        )
    taken = set(rows)
    return np.array(rows), [name for row, name in enumerate(offered) if row not in taken]


def match_rows(wanted: tuple[int, int], offered: tuple[int, int], name: str, source: str) -> np.ndarray:
    """Each count is of the training split and of the validation split."""
    if wanted != offered:
        has = [f"{c[0]:,} rows" + f" and {c[1]:,} for validation" * bool(c[1]) for c in (wanted, offered)]
        raise UserError(f"{name} has {has[0]}, and {source} has {has[1]}. Paired arrays must have the same rows.")
    return np.arange(sum(wanted))


def _stems(names: Sequence[str]) -> list[str]:
    return [splitext(name)[0] for name in names]


def _without_folders(names: Sequence[str]) -> list[str]:
    return [basename(name) for name in _stems(names)]


def _below_shared_folder(names: Sequence[str]) -> list[str]:
    length = commonprefix(list(names)).rfind("/") + 1  # noqa: RUF071
    return [name[length:] for name in _stems(names)]


def picture_values(images: ImageSet, columns: Sequence[str]) -> np.ndarray:
    """A row of numbers for each picture, from wherever a column of labels could be."""

    def column(name: str) -> list[float]:
        listing = find_pictures(replace(images.data, label_column=name)).open()
        cells, values = Split.joined(chosen_splits(listing, images.data.limit)).labels, []
        if listing.no_labels and not any(cell is not None for cell in cells):
            raise UserError(f"condition.columns can't be read. {listing.no_labels}")
        for row, position in enumerate(np.load(images.folder / "positions.npy")):
            try:
                values.append(number(cells[position]))
            except ValueError:
                which = images.names[row] if images.names else f"picture {position}"
                found = "nothing" if cells[position] is None else repr(cells[position])
                raise UserError(f"The column {name} needs a number for {which}, and has {found}.") from None
        return values

    def build(folder: Path) -> None:
        np.save(folder / "values.npy", np.array([column(name) for name in columns]).T)

    return np.asarray(np.load(cached("values", fingerprint(images.key, columns), build) / "values.npy"))
