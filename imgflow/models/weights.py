"""Weights as safetensors files, and from one network into another."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from imgflow.errors import UserError, first_line


def serialised(tensors: Mapping[str, Tensor]) -> bytes:
    plain = {name: t.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}
    return save(plain, {"format": "pt"})


def write_weights(module: nn.Module, path: Path) -> None:
    path.write_bytes(serialised(module.state_dict()))


def read_weights(module: nn.Module, path: Path) -> None:
    try:
        module.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing, damaged or another network's: {first_line(error)}") from error


def copy_weights(source: nn.Module, target: nn.Module, skip: tuple[str, ...] = ()) -> None:
    """For fine-tuning: what only the target has, such as a step embedding, keeps its start at zero."""
    weights = {name: value for name, value in source.state_dict().items() if not name.startswith(skip)}
    try:
        target.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        raise UserError(f"init_from names a network of another shape: {reason}") from error


def weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
