"""A diffusers autoencoder, between pictures and their latents."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import diffusers
import torch
from torch import Tensor, nn

from imgflow.errors import UserError
from imgflow.models.weights import weights_hash, write_weights
from imgflow.runtime.files import fingerprint, read_json, write_json
from imgflow.runtime.hardware import DTYPES, arithmetic, choose_precision
from imgflow.runtime.hub import download, fetching, is_hub_id

KINDS = ("AutoencoderKL", "AutoencoderTiny", "AutoencoderDC")
WEIGHTS = "diffusion_pytorch_model.safetensors"
PIXELS_AT_ONCE = {"cpu": 2**16, "cuda": 2**21}
PROBE_SIDE = 128


class Vae:
    """It keeps its fp32 weights on the host, to be saved, and makes a copy for each device and precision."""

    def __init__(self, module: Any) -> None:
        self.module = module.requires_grad_(False).eval()
        self.config = {key: value for key, value in module.config.items() if not key.startswith("_")}
        self._copies: dict[tuple[torch.device, str], nn.Module] = {}

    @classmethod
    def open(cls, name: str) -> Self:
        """From a folder or a Hugging Face id, which may also be those of a pipeline or a model that has a `vae/`."""
        root, is_local = Path(name).expanduser(), Path(name).expanduser().exists()
        if not is_local and not is_hub_id(name):
            raise UserError(f"data.vae={name} does not exist. Give a folder or a Hugging Face id.")
        root = root if is_local else download(name, ["config.json", "vae/config.json"])
        part = "vae/" if (root / "vae/config.json").is_file() else ""
        kind = (
            read_json(root / part / "config.json").get("_class_name")
            if (root / part / "config.json").is_file()
            else None
        )
        if kind not in KINDS:
            raise UserError(f"{name} holds {kind or 'no diffusers model'}. data.vae takes {', '.join(KINDS)}.")
        if not is_local:
            download(name, [part + WEIGHTS])
        with fetching(name):
            options = {"use_safetensors": True, "low_cpu_mem_usage": False}
            return cls(getattr(diffusers, kind).from_pretrained(root / part, **options).float())

    def save(self, folder: Path) -> None:
        write_json(folder / "config.json", {"_class_name": type(self.module).__name__, **self.config})
        write_weights(self.module, folder / WEIGHTS)

    @cached_property
    def content(self) -> str:
        return fingerprint(type(self.module).__name__, weights_hash(self.module))

    @cached_property
    def layout(self) -> tuple[int, int]:
        """The channels of a latent, and the factor by which its sides are shorter."""
        shape = self.encode(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE)).shape
        return shape[1], PROBE_SIDE // shape[2]

    def encode(self, x: Tensor, precision: str = "auto") -> Tensor:
        """From -1..1 to the mean of the latents' distribution."""
        return self._apply("encode", x, x[0, 0].numel(), precision)

    def decode(self, latents: Tensor, factor: int, precision: str = "auto") -> Tensor:
        return self._apply("decode", latents, latents[0, 0].numel() * factor**2, precision)

    @torch.no_grad()
    def _apply(self, method: str, batch: Tensor, pixels: int, precision: str) -> Tensor:
        # Some autoencoders overflow in fp16.
        device, outputs = batch.device, []
        precision = choose_precision("auto" if precision == "fp16" else precision, device, needs_fp32=False)
        if (device, precision) not in self._copies:
            copy = deepcopy(self.module)
            self._copies[device, precision] = nn.Module.to(
                copy, device, DTYPES[precision], memory_format=torch.channels_last
            )  # type: ignore[call-overload]
        with arithmetic(precision, device):
            for part in batch.split(max(1, PIXELS_AT_ONCE[device.type] // pixels)):
                part = part.to(DTYPES[precision], memory_format=torch.channels_last)
                (output,) = getattr(self._copies[device, precision], method)(part, return_dict=False)
                outputs.append((output if isinstance(output, Tensor) else output.mean).float())
        return torch.cat(outputs)
