"""Derived data, by a key of its content. An entry that was purged or changed is built again."""

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from imgflow.runtime.files import files_under, new_folder, remove, write_json

MANIFEST = "manifest.json"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "imgflow"
    return Path(os.environ.get("IMGFLOW_CACHE") or default).expanduser()


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, built once. Other processes wait on a lock, which has no time limit."""
    folder = cache_root() / kind / key
    if not is_cached(kind, key):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not is_cached(kind, key):
                remove(folder)
                with new_folder(folder) as partial:
                    build(partial)
                    listed = {str(f.relative_to(partial)): [_stamp(f), _checksum(f)] for f in files_under(partial)}
                    write_json(partial / MANIFEST, {"key": key, "files": listed})
    return folder


def is_cached(kind: str, key: str) -> bool:
    """A file is read only if it was touched."""
    folder = cache_root() / kind / key
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        files = [(folder / name, *known) for name, known in manifest["files"].items()]
        return manifest["key"] == key and all(_stamp(f) == stamp or _checksum(f) == crc for f, stamp, crc in files)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _stamp(file: Path) -> str:
    return f"{file.stat().st_size} {file.stat().st_mtime_ns}"


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as handle:
        while block := handle.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
