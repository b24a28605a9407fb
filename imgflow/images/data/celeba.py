"""CelebA's official split, in each of the layouts in which it is handed out."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from imgflow.errors import UserError
from imgflow.images.data.decode import Payload

HUB_ID = "flwrlabs/celeba"
ARCHIVE = "img_align_celeba.zip"
PARTITION_FILES = ("list_eval_partition.txt", "list_eval_partition.csv")
LAST_TRAIN, LAST_VALIDATION = 162_770, 182_637


def partition_beside(source: Path) -> Path | None:
    """The partition file of a source that names only the pictures' folder or zip."""
    folders = source.parents[:2] if source.name.startswith("img_align_celeba") else ()
    return next((path for folder in folders for name in PARTITION_FILES if (path := folder / name).is_file()), None)


def official_split(
    source: Path, files: list[str], fetch: Callable[[str], Payload], pictures: list[str], is_celeba: bool
) -> tuple[list[str], list[str]] | None:
    """The training and validation pictures, or None if these are not CelebA's."""
    if not all(re.fullmatch(r"\d{6}", PurePosixPath(name).stem) for name in pictures):
        return None
    inside = next((fetch(name) for name in files if name.endswith(PARTITION_FILES)), None)
    table = inside or partition_beside(source)
    if not (table or is_celeba or "img_align_celeba" in f"{source.name}/{pictures[0]}"):
        return None
    numbers = [int(PurePosixPath(name).stem) for name in pictures]
    if isinstance(table, Path | str | bytes):
        text = (table if isinstance(table, bytes) else Path(table).read_bytes()).decode("utf-8-sig", "replace")
        listed = {int(number): int(part) for number, part in re.findall(r'(\d{6})\.\w+["\s,;]+([012])', text)}
        if missing := [number for number in numbers if number not in listed]:
            raise UserError(f"CelebA's partition file does not list picture {missing[0]:06d}. Download it again.")
        parts = [listed[number] for number in numbers]
    else:
        parts = [(number > LAST_TRAIN) + (number > LAST_VALIDATION) for number in numbers]
    train, validation = (
        [name for name, part in zip(pictures, parts, strict=True) if part == wanted] for wanted in (0, 1)
    )
    return train, validation
