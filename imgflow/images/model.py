"""A model of images: sampling and inversion."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.recipes import Settings
from imgflow.config.resolve import Schema
from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.flow import Model
from imgflow.flow.solvers import GRIDS, SOLVERS
from imgflow.images.codecs import Pixels
from imgflow.images.data.audit import ImageInfo
from imgflow.images.data.augment import PARAMETERS
from imgflow.images.data.settings import BUILT_IN_SOURCES, ImageData
from imgflow.images.networks.unet import AutoUNet, UNet
from imgflow.images.settings import ImageEval, objections
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.conditions import Condition, Label, Size
from imgflow.models.trained import Trained, check_count, finite
from imgflow.runtime.seeds import sample_noise

PIXELS_AT_ONCE = {"cpu": 2**15, "cuda": 2**19}
BACKBONES: dict[str, Callable[..., Backbone]] = {
    "unet35m": partial(UNet, channels=(128, 256, 256, 256), attention=(16,)),
    "unet_large": partial(UNet, channels=(256, 256, 256), layers=4, attention=(16,)),
    "unet_small": partial(UNet, channels=(32, 64, 64), layers=1),
    "unet_tiny": partial(UNet, channels=(32, 32), layers=1),
    "unet_auto": AutoUNet,
    "pretrained": UNet,  # that of the diffusers DDPM which `init_from` names
}


class ImageModel(Trained[ImageInfo]):
    schema = Schema(
        ImageData,
        Sampling,
        ImageEval,
        Menu(BACKBONES, (nn.Module, Backbone)),
        Menu({"none": Condition}, (Condition,)),
        objections,
        paths=["eval.weights"],
        sources=BUILT_IN_SOURCES,
    )
    example = "n=64 out=grid.png"
    codec = Pixels()

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """By the names under which the network gets them."""
        kind, options = self.chosen("condition")
        labels: dict[str, Condition] = {"label": Label(self.classes)} if self.classes else {}
        return labels if kind is Condition else labels | {"condition": kind(**options)}

    @property
    def inputs(self) -> Inputs:
        sizes = {name: condition.size for name, condition in self.conditions.items()}
        sizes |= {"augment": Size("vector", PARAMETERS)} if self.card.data.get("augmented") else {}
        return Inputs(self.codec.shape(self.card.data["shape"]), self.card.min_step is not None, sizes)

    @property
    def guidable(self) -> bool:
        return self.card.data.get("guidable", False)

    @property
    def classes(self) -> list[str]:
        return list(self.card.data["classes"])

    @property
    def batch_size(self) -> int:
        _, height, width = self.card.data["shape"]
        return max(1, PIXELS_AT_ONCE[self.device.type] // (height * width))

    def architecture(self) -> Settings:
        channels, size, _ = self.card.data["shape"]
        return super().architecture() | {"data.channels": channels, "data.size": size}

    def fine_tuning_defaults(self, needs_step: bool) -> Settings:
        return super().fine_tuning_defaults(needs_step) | ({"data.labels": True} if self.classes else {})

    def sample(
        self,
        n: int = 16,
        steps: int | None = None,
        solver: str | None = None,
        seed: int = 0,
        label: int | str | None = None,
        guidance: float | None = None,
        grid: str | None = None,
        noise: Tensor | None = None,
        input: Any = None,
        precision: str | None = None,
    ) -> Tensor:
        """`n` images, or those of `noise`, as uint8 N x C x H x W. Without `label`, the classes take turns."""
        sampling = self.sampling(steps=steps, solver=solver, guidance=guidance, grid=grid, precision=precision)
        rows = range(check_count(n, seed) if noise is None else _count(noise, self.inputs.shape))
        batches = self.for_job(sampling, len(rows)).generate(rows, sampling, seed, noise, label, input)
        return torch.cat([self.pictures(x) for x in batches])

    def pictures(self, x: Tensor) -> Tensor:
        return self.codec.decode(finite(x)).cpu().contiguous()

    def noise(self, seed: int, rows: range) -> Tensor:
        return sample_noise(seed, rows, self.inputs.shape)

    def generate(
        self, rows: range, sampling: Sampling, seed: int, noise: Tensor | None = None, *given: Any
    ) -> Iterator[Tensor]:
        """Samples number `rows`, a batch at a time, on the device and not yet decoded."""
        for start in range(0, len(rows), self.batch_size):
            part = rows[start : start + self.batch_size]
            x = self.noise(seed, part) if noise is None else noise[part.start : part.stop].float()
            yield self.solve(self.velocity_of(part, sampling.guidance, *given), x, sampling)

    def velocity_of(self, rows: range, guidance: float = 0.0, label: Any = None, input: Any = None) -> Model:
        if label is not None and not self.classes:
            raise UserError("This model knows no classes. Drop label=, or train one with data.labels=true.")
        if input is not None and "condition" not in self.conditions:
            raise UserError("This model was trained with condition=none, so it takes no input=.")
        given = {"label": label, "condition": input}
        values = {name: c.for_sampling(rows, given[name]).to(self.device) for name, c in self.conditions.items()}
        null = {name: self.conditions[name].hidden(value) for name, value in values.items()}
        return self.velocity(self.network(guidance, null), **values)

    @torch.no_grad()
    def invert(self, images: Tensor, steps: int = 50, solver: str = "heun", label: int | str | None = None) -> Tensor:
        """The noise from which `sample(noise=...)`, with the same steps and solver, returns these uint8 images."""
        self.require_field("Inversion")
        sampling = self.sampling(steps=steps, solver=solver)
        if images.dtype != torch.uint8 or sampling.solver == "fitted":
            raise UserError("invert takes uint8 images, and a solver that is not fitted.")
        times, noise = GRIDS[sampling.grid](sampling.steps)[::-1], []
        job = self.for_job(sampling, len(images))
        for start in range(0, _count(images, tuple(self.card.data["shape"])), self.batch_size):
            x = self.codec.encode(images[start : start + self.batch_size].to(self.device))
            velocity = job.velocity_of(range(start, start + len(x)), sampling.guidance, label)
            noise.append(SOLVERS[sampling.solver](velocity, x, times).cpu())
        return torch.cat(noise)


def _count(batch: Tensor, shape: tuple[int, ...]) -> int:
    if batch.shape[1:] != shape or not len(batch):
        raise UserError(f"This model takes N x {' x '.join(map(str, shape))}, not {list(batch.shape)}.")
    return len(batch)
