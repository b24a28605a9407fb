"""CelebA's official split, in each of the layouts in which it is handed out."""

import re
from dataclasses import replace
from pathlib import Path

from imgflow.errors import UserError
from imgflow.sources.layout import Layout
from imgflow.sources.splits import STRAY_SHARE, TRAIN, VALID
from imgflow.sources.tables import read_lines

PARTITION_FILES = ("list_eval_partition.txt", "list_eval_partition.csv")
LAST_TRAIN, LAST_VALIDATION = 162_770, 182_637


def partition_beside(source: Path | None) -> list[str]:
    """The partition file of a source that names only the pictures' folder or zip, if there is one."""
    folders = source.parents[:2] if source and source.name.startswith("img_align_celeba") else ()
    return [str(path) for folder in folders for name in PARTITION_FILES if (path := folder / name).is_file()][:1]


def official_split(layout: Layout, source: Path | None, is_celeba: bool) -> Layout:
    """The layout as it is, unless its pictures are CelebA's and have no splits of their own."""
    routes = layout.splits[TRAIN]
    numbers = {name: int(found[1]) for name in routes if (found := re.search(r"(?:^|/)(\d{6})\.\w+$", name))}
    if len(layout.splits) > 1 or len(routes) - len(numbers) > min(len(numbers) - 1, 1 + STRAY_SHARE * len(numbers)):
        return layout
    inside = [name for name in layout.others if name.endswith(PARTITION_FILES)][:1] if source else []
    tables = [(name, layout.read(name)) for name in inside] or [(path, path) for path in partition_beside(source)]
    if not (tables or is_celeba or "img_align_celeba" in f"{source and source.name}/{next(iter(numbers))}"):
        return layout
    if tables:
        text = "".join(read_lines(*tables[0]))
        parts = {int(number): int(part) for number, part in re.findall(r'(\d{6})\.\w+["\s,;]+([012])', text)}
        if missing := [number for number in numbers.values() if number not in parts]:
            raise UserError(f"CelebA's partition file does not list picture {missing[0]:06d}. Download it again.")
    else:
        parts = {number: (number > LAST_TRAIN) + (number > LAST_VALIDATION) for number in numbers.values()}
    train, validation = ({name: routes[name] for name in numbers if parts[numbers[name]] == part} for part in (0, 1))
    if not train:
        raise UserError(
            "These are CelebA's pictures, but none is of its training split, which is 000001 to 162770. To use them "
            "all, set data.splits=none."
        )
    unused = [name for name in routes if name not in train and name not in validation]
    others = [name for name in layout.others if name not in inside]
    return replace(layout, splits={TRAIN: train, VALID: validation}, others=others + unused)
