"""The state that a run resumes from: tensors in safetensors, the rest in JSON, and a checksum over both."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from imgflow.errors import UserError
from imgflow.models.weights import serialised
from imgflow.runtime.console import say
from imgflow.runtime.files import new_folder, remove, write_json

TENSORS, PROGRESS = "state.safetensors", "state.json"


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def all(self) -> list[Path]:
        """Oldest first. A copy under another name is the user's, and is neither read nor pruned."""
        return sorted(path for path in self.folder.glob("step-*") if re.fullmatch(r"step-\d{9}", path.name))

    def save(self, tensors: Mapping[str, Tensor], progress: dict[str, Any], keep: int) -> None:
        blob = serialised(tensors)
        with new_folder(self.folder / f"step-{progress['step']:09d}") as partial:
            (partial / TENSORS).write_bytes(blob)
            write_json(partial / PROGRESS, {**progress, "checksum": _checksum(blob, progress)})
        for old in [*self.all()[:-keep], *self.folder.glob(".step-*")]:
            remove(old)

    def newest_whole(self) -> Path | None:
        """Sets aside the damaged checkpoints that are newer than it."""
        damaged: list[Path] = []
        for path in reversed(self.all()):
            if _is_whole(path):
                for bad in damaged:
                    say(f"{bad} is damaged. Going back to {path.name}.")
                    remove(aside := bad.with_name(f"damaged-{bad.name}"))
                    bad.rename(aside)
                return path
            damaged.append(path)
        return None


def progress_of(path: Path) -> dict[str, Any]:
    return dict(json.loads((path / PROGRESS).read_bytes()))


@torch.no_grad()
def restore(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Copies a checkpoint into the live tensors."""
    saved = load((path / TENSORS).read_bytes())
    if "adamw.step" not in saved:
        saved = _from_format_1(saved, tensors)
    if any(name not in saved or saved[name].shape != tensor.shape for name, tensor in tensors.items()):
        raise UserError(f"{path} holds another network than this run's. Move it out of the run.")
    for name, tensor in tensors.items():
        tensor.copy_(saved[name])


def _from_format_1(saved: dict[str, Tensor], live: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """It counted Adam's steps for each weight, kept Muon's momenta as matrices, and had no step embedding for `direct`."""
    saved["adamw.step"] = max(tensor for name, tensor in saved.items() if re.fullmatch(r"adamw\..*\.step", name))
    for name, tensor in live.items():
        if name.startswith("muon.") and name in saved and saved[name].numel() == tensor.numel():
            saved[name] = saved[name].view(tensor.movedim(1, -1).shape).movedim(-1, 1)
    return {name: tensor for name, tensor in live.items() if ".step." in name} | saved


def _checksum(blob: bytes, progress: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(progress, sort_keys=True).encode(), zlib.crc32(blob))


def _is_whole(path: Path) -> bool:
    try:
        progress = progress_of(path)
        is_named_rightly = path.name == f"step-{progress['step']:09d}"
        return is_named_rightly and progress.pop("checksum") == _checksum((path / TENSORS).read_bytes(), progress)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return False
