"""The fastest arithmetic that a device really has."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32, so ask for the instructions themselves."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(precision: str, device: torch.device, needs_fp32: bool) -> str:
    if precision != "auto":
        return precision
    return "bf16" if has_native_bf16(device) and not needs_fp32 else "fp32"


def sampling_dtype(device: torch.device, needs_fp32: bool) -> torch.dtype:
    """On a CPU a seed gives the same picture everywhere; on a GPU speed comes first."""
    return DTYPES[choose_precision("auto", device, needs_fp32 or device.type == "cpu")]


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """TF32 and cuDNN's search for kernels, restored afterwards. It changes nothing on a CPU."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = allowed, allowed, True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor to the device without waiting for it."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
