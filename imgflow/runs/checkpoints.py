"""The state that a run resumes from: tensors in safetensors, the rest in JSON, and a checksum over both."""

from imgflow.models.weights import serialised
import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from imgflow.runtime.console import say
from imgflow.errors import UserError
from imgflow.runtime.files import new_folder, write_json

TENSORS, PROGRESS = "state.safetensors", "state.json"


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def all(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step-*"))

    def save(self, tensors: Mapping[str, Tensor], progress: dict[str, Any], keep: int) -> None:
        blob = serialised(tensors)
        with new_folder(self.folder / f"step-{progress['step']:09d}") as partial:
            (partial / TENSORS).write_bytes(blob)
            write_json(partial / PROGRESS, {**progress, "checksum": _checksum(blob, progress)})
        for old in [*self.all()[:-keep], *self.folder.glob(".step-*")]:
            shutil.rmtree(old)

    def newest_whole(self) -> Path | None:
        """Sets aside the damaged checkpoints that are newer than it."""
        damaged: list[Path] = []
        for path in reversed(self.all()):
            if _is_whole(path):
                for bad in damaged:
                    say(f"{bad} is damaged. Going back to {path.name}.")
                    aside = bad.with_name(f"damaged-{bad.name}")
                    shutil.rmtree(aside, ignore_errors=True)
                    bad.rename(aside)
                return path
            damaged.append(path)
        if damaged:
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or go on from the "
                f"averaged weights in a new run_dir, with init_from={self.folder.parent / 'last'}."
            )
        return None


@torch.no_grad()
def restore(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Copies a checkpoint into the live tensors, and returns its progress."""
    saved = load((path / TENSORS).read_bytes())
    for name, tensor in tensors.items():
        tensor.copy_(saved[name])
    return dict(json.loads((path / PROGRESS).read_bytes()))


def _checksum(blob: bytes, progress: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(progress, sort_keys=True).encode(), zlib.crc32(blob))


def _is_whole(path: Path) -> bool:
    try:
        progress = json.loads((path / PROGRESS).read_bytes())
        return bool(progress.pop("checksum") == _checksum((path / TENSORS).read_bytes(), progress))
    except (FileNotFoundError, ValueError, KeyError):
        return False
