"""A model of images: its diffusers folder, sampling and inversion."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.errors import Diverged, UserError, suggest
from imgflow.flow import Model
from imgflow.flow.grids import GRIDS
from imgflow.flow.solvers import SOLVERS
from imgflow.images.networks.unet import ImageNetwork
from imgflow.images.settings import UNet
from imgflow.models.card import Card
from imgflow.models.denoiser import Denoiser
from imgflow.models.trained import WEIGHTS, Trained, check_count, own_network, read_weights, write_weights
from imgflow.runtime.files import read_json, write_json
from imgflow.runtime.seeds import sample_noise

UNET_WEIGHTS, EXTRA_WEIGHTS = "unet/diffusion_pytorch_model.safetensors", "conditioning.safetensors"
PIXELS_AT_ONCE = {"cpu": 2**15, "cuda": 2**19}

Label = int | str | None


def to_uint8(x: Tensor) -> Tensor:
    return ((x + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def from_uint8(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


class ImageModel(Trained):
    example = "n=64 out=grid.png"

    @classmethod
    def create(cls, card: Card, unet: dict[str, Any] | None, device: torch.device) -> Self:
        """With fresh weights. `unet` holds the arguments of `UNet2DModel`, or is None for the user's own network."""
        if unet is None:
            network = own_network(card, tuple(card.data["shape"]))
        else:
            extras = card.min_step is not None, len(card.data["classes"]), card.training.get("data.augment") == "edm"
            network = ImageNetwork(unet, UNet(**card.network_options), *extras)
        return cls(card, Denoiser(network, card.build_parametrization(), card.min_step), device)

    @classmethod
    def open(cls, folder: Path, card: Card, device: torch.device) -> Self:
        model = cls.create(card, None if card.names_code else read_json(folder / "unet/config.json"), device)
        for module, name in model._weight_files():
            read_weights(module, folder / name)
        return model

    def _weight_files(self) -> list[tuple[torch.nn.Module, str]]:
        network = self.denoiser.network
        if not isinstance(network, ImageNetwork):
            return [(network, WEIGHTS)]
        return [(network.unet, UNET_WEIGHTS), *([(network.extras, EXTRA_WEIGHTS)] if network.extras else [])]

    def save_weights(self, folder: Path) -> None:
        network = self.denoiser.network
        if isinstance(network, ImageNetwork):
            config = json.loads(network.unet.to_json_string()) | ({"class_embed_type": None} if network.plain else {})
            write_json(folder / "unet/config.json", config)
            self._write_pipeline(folder, network)
        for module, name in self._weight_files():
            write_weights(module, folder / name)

    def _write_pipeline(self, folder: Path, network: ImageNetwork) -> None:
        """diffusers' unconditional pipeline samples a plain field rightly. No other model may pass for one."""
        plain = self.card.parametrization == "field" and network.plain
        index: dict[str, Any] = {"_class_name": "DDPMPipeline" if plain else "ImgflowPipeline"}
        index["unet"] = ["diffusers", "UNet2DModel"]
        if self.card.parametrization == "field":
            index["scheduler"] = ["diffusers", "FlowMatchEulerDiscreteScheduler"]
            scheduler = {"_class_name": index["scheduler"][1], "num_train_timesteps": network.time_scale, "shift": 1.0}
            write_json(folder / "scheduler/scheduler_config.json", scheduler)
        write_json(folder / "model_index.json", index)

    @property
    def classes(self) -> list[str]:
        return list(self.card.data["classes"])

    @property
    def batch_size(self) -> int:
        _, height, width = self.card.data["shape"]
        return max(1, PIXELS_AT_ONCE[self.device.type] // int(height * width))

    def sample(
        self,
        n: int = 16,
        steps: int | None = None,
        solver: str | None = None,
        seed: int = 0,
        label: Label = None,
        guidance: float | None = None,
        grid: str | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """`n` images, or those of `noise`, as uint8 N x C x H x W. Without `label`, the classes take turns."""
        sampling = self.sampling(steps=steps, solver=solver, guidance=guidance, grid=grid)
        rows = range(check_count(n, seed) if noise is None else len(self._checked(noise)))
        return torch.cat([finite_pixels(x) for x in self.generate(rows, sampling, seed, label, noise)])

    def noise(self, seed: int, rows: range) -> Tensor:
        return sample_noise(seed, rows, self.card.data["shape"])

    def generate(
        self, rows: range, sampling: Sampling, seed: int, label: Label = None, noise: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Samples number `rows`, a batch at a time, in -1..1 and on the device."""
        for start in range(0, len(rows), self.batch_size):
            part = rows[start : start + self.batch_size]
            x = self.noise(seed, part) if noise is None else noise[part.start : part.stop].float()
            yield self.solve(self.velocity_of(part, sampling.guidance, label), x, sampling)

    def velocity_of(self, rows: range, guidance: float = 0.0, label: Label = None) -> Model:
        labels = self._labels(rows, label)
        if labels is None:
            return self.velocity()
        return self.velocity(
            self.network(guidance, {"label": torch.full_like(labels, len(self.classes))}), label=labels
        )

    @torch.no_grad()
    def invert(self, images: Tensor, steps: int = 50, solver: str = "heun", label: Label = None) -> Tensor:
        """The noise from which `sample(noise=...)`, with the same steps and solver, returns these uint8 images."""
        sampling = self.sampling(steps=steps, solver=solver)
        if images.dtype != torch.uint8 or sampling.solver == "fitted" or self.card.parametrization == "direct":
            raise UserError("invert takes uint8 images, and needs an ordinary solver and an instantaneous field.")
        times, noise = GRIDS[sampling.grid](sampling.steps)[::-1], []
        for start in range(0, len(self._checked(images)), self.batch_size):
            x = from_uint8(images[start : start + self.batch_size].to(self.device))
            velocity = self.velocity_of(range(start, start + len(x)), sampling.guidance, label)
            noise.append(SOLVERS[sampling.solver](velocity, x, times).cpu())
        return torch.cat(noise)

    def _checked(self, batch: Tensor) -> Tensor:
        if list(batch.shape[1:]) != list(self.card.data["shape"]) or not len(batch):
            raise UserError(
                f"This model takes N x {' x '.join(map(str, self.card.data['shape']))}, not {list(batch.shape)}."
            )
        return batch

    def _labels(self, rows: range, label: Label) -> Tensor | None:
        classes = self.classes
        if not classes:
            if label is not None:
                raise UserError("This model knows no classes. Drop label=, or train one with data.labels=true.")
            return None
        if label is None:
            return torch.arange(rows.start, rows.stop, device=self.device) % len(classes)
        # A name comes first, so that classes called 1 to 5 are not shifted by one.
        numbers = {str(number): number for number in range(len(classes))} | {name: i for i, name in enumerate(classes)}
        if str(label) not in numbers:
            raise UserError(f"label={label} is not a class of this model. {suggest(str(label), classes)}")
        return torch.full((len(rows),), numbers[str(label)], device=self.device)


def finite_pixels(x: Tensor) -> Tensor:
    if not x.isfinite().all():
        raise Diverged("The model's samples are not finite numbers. Use an earlier model, or less guidance.")
    return to_uint8(x).cpu().contiguous()
