"""Which device to use, the fastest arithmetic that it really has, and copies that don't wait for it."""

import ctypes
import os
import platform
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from imgflow.errors import UserError, first_line

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def default_device() -> torch.device:
    """The GPU, if the machine has one. One that can't be used is an error, lest paid hours go by on the CPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        return torch.device("cpu")
    with warnings.catch_warnings(record=True, action="always") as heard:
        present = torch.cuda.is_available() or torch.cuda.device_count() or _driver_lists_a_gpu()
    complaints = [str(warning.message) for warning in heard or () if "CUDA init" in str(warning.message)]
    if not present and not complaints:
        return torch.device("cpu")
    try:
        # This also fails on a card for which torch has no kernels.
        torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"This machine has a GPU, and torch {torch.__version__} can't use it: "
            f"{complaints[0] if complaints else first_line(error)}\nUpdate the NVIDIA driver, or install a build of "
            "torch for this driver and card (see pytorch.org/get-started), and start one process for each GPU. "
            "To run on the CPU instead, set ACCELERATE_USE_CPU=true."
        ) from error
    return torch.device("cuda")


def _driver_lists_a_gpu() -> bool:
    """A build of torch without CUDA can't tell."""
    if not shutil.which("nvidia-smi"):
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    return listed.startswith(b"GPU") or b"version mismatch" in listed


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32, so ask for the instructions themselves."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(precision: str, device: torch.device, needs_fp32: bool) -> str:
    if precision == "auto":
        return "bf16" if has_native_bf16(device) and not needs_fp32 else "fp32"
    return "fp32" if precision == "tf32" and device.type != "cuda" else precision


@cache
def keep_freed_memory() -> None:
    """glibc would give a step's activations back to the system, and the next step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


@contextmanager
def arithmetic(precision: str, device: torch.device) -> Iterator[None]:
    """TF32 only where it is asked for, though cuDNN uses it by default; and cuDNN's search for the fastest kernels."""
    if device.type != "cuda":
        keep_freed_memory()
        yield
        return
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = precision == "tf32", precision == "tf32", True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor to the device without waiting for it."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Starts a copy to the host. Any thread can wait for it by calling the result, which touches no stream."""
    if tensor.device.type != "cuda":
        return lambda: tensor
    copy, done = tensor.to("cpu", non_blocking=True), torch.cuda.Event(blocking=True)
    done.record()

    def arrived() -> Tensor:
        done.synchronize()
        return copy

    return arrived
