"""Files and folders that appear whole or not at all."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imgflow.errors import UserError

RUN_RECORD = "imgflow-run.json"  # marks a folder as a run
SIGNATURE = "Software", "imgflow"  # marks a PNG as a grid of imgflow's, which is never read as data


def fingerprint(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: a number that is not finite becomes null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(part) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return [finite(part) for part in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent)


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def write_text(path: Path, text: str) -> None:
    with new_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a place to write, with the same suffix, which then replaces `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which then replaces `path`. One writer at a time.

    Files that the user added to the earlier folder stay. If `path` is a link, what it points to is left as it is.
    """
    partial, old = path.with_name(f".{path.name}.partial"), _old(path)
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in files_under(partial):
            _flush(file)
        if os.path.lexists(path):
            _retire(old, path)
            path.rename(old)
        partial.rename(path)
        _retire(old, path)
    finally:
        remove(partial)


def _retire(old: Path, new: Path) -> None:
    for file in [] if old.is_symlink() else files_under(old):
        if not os.path.lexists(kept := new / file.relative_to(old)):
            kept.parent.mkdir(parents=True, exist_ok=True)
            file.rename(kept)
    remove(old)


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def remove(path: Path) -> None:
    """A link is removed, and not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def whole_folder(path: Path) -> Path:
    """`path`, or its earlier version if `new_folder` was killed between its two renames."""
    return _old(path) if not path.exists() and _old(path).exists() else path


def _old(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def _flush(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())


def free_bytes(path: Path) -> int:
    """On the disk where `path` is or will be."""
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free
