"""The training, validation and test pairs of a `data.source`."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from imgflow.errors import UserError
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import download, is_hub_id
from imgflow.text.tables import SUFFIXES, Columns, Pair, read_pairs

SPLIT_NAMES = {"train": {"train", "training"}, "valid": {"val", "valid", "validation", "dev"}, "test": {"test"}}
HUB_SUBSETS = {"google-research-datasets/paws": "labeled_final/", "sentence-transformers/quora-duplicates": "pair/"}
HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 2048


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, list[Pair]]  # always train and valid
    dropped: Counter[str]

    def split(self, name: str | None = None) -> tuple[str, list[Pair]]:
        """By default the test split, or the validation split if there is none."""
        name = name or ("test" if self.splits.get("test") else "valid")
        if not self.splits.get(name):
            raise UserError(f"The data has no {name} split. It has: {', '.join(self.splits)}.")
        return name, self.splits[name]


def load_corpus(source: str, columns: Columns) -> Corpus:
    dropped = Counter[str]()
    splits = {
        name: [pair for file in files for pair in read_pairs(file, columns, dropped)]
        for name, files in _files(source).items()
    }
    if not splits.get("valid"):
        # The test split is carved out too, since a final score must not come from the pairs that chose best/.
        for name in ("valid", "test"):
            if not splits.get(name):
                splits["train"], splits[name] = _hold_out(splits["train"])
    if not splits["train"]:
        raise UserError(f"{source} has too few usable pairs. Training, validation and test need a source each.")
    return Corpus(splits, dropped)


def reference_pairs(source: str, columns: Columns, split: str | None, whole: bool) -> tuple[str, list[Pair]]:
    """With `whole`, a lone file is not split, unless a split is named."""
    path = Path(source).expanduser()
    if split or not (whole and path.is_file()):
        return load_corpus(source, columns).split(split)
    if not (pairs := read_pairs(path, columns, Counter())):
        raise UserError(f"{source} holds no usable pairs.")
    return "all", pairs


def _files(source: str) -> dict[str, list[Path]]:
    root = Path(source).expanduser()
    if root.is_file():
        return {"train": [root]}
    if not root.exists():
        if not is_hub_id(source):
            raise UserError(f"{source} does not exist. Give a file of pairs, a folder of them, or a Hugging Face id.")
        subset = HUB_SUBSETS.get(source, "")
        root = download(source, [f"{subset}*{suffix}" for suffix in SUFFIXES], "dataset") / subset
    names = [path.relative_to(root) for path in sorted(root.rglob("*")) if path.suffix.lower() in SUFFIXES]
    names = [name for name in names if not any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts)]
    if len(names) == 1:
        return {"train": [root / names[0]]}
    files: dict[str, list[Path]] = {}
    for name in names:
        words = [set(re.split(r"[^a-z]+", part.lower())) for part in reversed(name.parts)]
        split = next((split for part in words for split, usual in SPLIT_NAMES.items() if part & usual), None)
        if split:
            files.setdefault(split, []).append(root / name)
    if "train" not in files:
        raise UserError(
            f"{source} has no JSONL, CSV, TSV or parquet file with train in its name. Name one file instead."
        )
    for split, paths in files.items():
        if len({path.suffix.lower() for path in paths}) > 1:
            raise UserError(f"{source} has its {split} split in several formats, perhaps twice over. Keep one.")
    return files


def _hold_out(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """All the pairs of one source go the same way, and the file's order doesn't matter."""
    sources = sorted({pair.source.casefold() for pair in pairs}, key=fingerprint)
    held = set(sources[: min(MAX_HELD_OUT, max(1, int(HELD_OUT_SHARE * len(sources))))])
    return [p for p in pairs if p.source.casefold() not in held], [p for p in pairs if p.source.casefold() in held]
