"""A model of images: its conditions, and the ways from noise to a picture and back."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.recipes import Settings
from imgflow.config.resolve import Schema
from imgflow.config.schema import Sampling
from imgflow.config.values import convert_all, options_of
from imgflow.errors import UserError
from imgflow.flow import Model
from imgflow.flow.model import guided
from imgflow.flow.solvers import GRIDS, SOLVERS
from imgflow.images.alignment import ALIGNMENTS
from imgflow.images.codecs import Latents, codec_of
from imgflow.images.conditions import CONDITIONS, Inpaint, PictureCondition
from imgflow.images.data.audit import ImageInfo
from imgflow.images.data.augment import PARAMETERS
from imgflow.images.data.inputs import read_pictures
from imgflow.images.data.settings import BUILT_IN_SOURCES, ImageData, as_size
from imgflow.images.likelihood import log_prob
from imgflow.images.networks.menu import BACKBONES
from imgflow.images.networks.vae import Vae
from imgflow.images.options import Edit, SampleOptions
from imgflow.images.planning import count_of, plan_outputs
from imgflow.images.settings import ImageEval, objections
from imgflow.images.tiles import tiled
from imgflow.models.backbones import Backbone, Inputs
from imgflow.models.card import Card
from imgflow.models.codecs import Codec, Standardised
from imgflow.models.conditions import Condition, Label, Numbers, Size, Values
from imgflow.models.trained import Trained, finite
from imgflow.runtime.seeds import sample_noise

PIXELS_AT_ONCE = {"cpu": 2**15, "cuda": 2**19}


class ImageModel(Trained[ImageInfo]):
    schema = Schema(
        ImageData,
        Sampling,
        ImageEval,
        Menu(BACKBONES, (nn.Module, Backbone)),
        CONDITIONS,
        objections,
        paths=["eval.weights", "condition.source", "data.vae", "align.encoder"],
        alignments=ALIGNMENTS,
        sources=BUILT_IN_SOURCES,
    )
    usual_output, scales_files = "n=64 out=grid.png", True

    def __init__(
        self,
        card: Card[ImageInfo],
        device: torch.device,
        source: Path | nn.Module | None = None,
        vae: Vae | None = None,
    ) -> None:
        if "vae" in card.data and isinstance(source, Path):
            vae = Vae.open(str(source / "vae"))
            if vae.content != card.data["vae"]["content"]:
                raise UserError(f"{source / 'vae'} is not the autoencoder that this model was trained with.")
        self.vae, self.codec = vae, codec_of(card.data)
        self.latents = vae and Latents(vae, card.data["vae"]["factor"], Standardised(**card.data["vae"]["standard"]))
        super().__init__(card, device, source)

    @property
    def cell(self) -> int:
        """Pixels a side, in one place of the flow."""
        return self.latents.factor if self.latents else 1

    @property
    def saved_bytes(self) -> int:
        return super().saved_bytes + (sum(w.nbytes for w in self.vae.module.parameters()) if self.vae else 0)

    def save_weights(self, folder: Path) -> None:
        super().save_weights(folder)
        if self.vae:
            self.vae.save(folder / "vae")

    def for_job(self, sampling: Sampling, n: int, scoring: bool = False) -> Self:
        job = super().for_job(sampling, n, scoring)
        job.latents = self.latents and replace(self.latents, precision=sampling.precision)
        return job

    @property
    def example(self) -> str:  # type: ignore[override]
        if isinstance(self.condition, Inpaint):
            return "input=INPUTS mask=MASK out=outputs"
        return "input=INPUTS out=outputs" if self.needs_input else self.usual_output

    @cached_property
    def condition(self) -> Condition:
        """What `condition=` chose."""
        kind, options = self.chosen("condition")
        condition: Condition = kind(**options)
        return condition

    @property
    def needs_input(self) -> bool:
        return isinstance(self.condition, PictureCondition | Values)

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """By the names under which the network gets them."""
        condition, labels = self.condition, dict[str, Condition]({"label": Label(self.classes)} if self.classes else {})
        if isinstance(condition, Values):
            condition = Numbers(Standardised(**self.card.data["input"]["standard"]), condition.dropout)
        return labels if type(condition) is Condition else labels | {"condition": condition}

    @cached_property
    def input_codec(self) -> Codec:
        standard = self.card.data.get("input", {}).get("standard")
        return Standardised(**standard) if standard else self.codec

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the data."""
        return tuple(self.card.data["shape"])

    @property
    def inputs(self) -> Inputs:
        sizes = {
            name: Size("picture", (self.card.data["input"]["channels"] + 1) * self.cell**2)
            if isinstance(c, PictureCondition)
            else c.size
            for name, c in self.conditions.items()
        }
        sizes |= {"augment": Size("vector", PARAMETERS)} if self.card.data.get("augmented") else {}
        periodic = self.card.data.get("periodic", (False, False))
        return Inputs((self.latents or self.codec).shape(self.shape), self.card.min_step is not None, sizes, periodic)

    @property
    def guidable(self) -> bool:
        return self.card.data.get("guidable", False)

    @property
    def classes(self) -> list[str]:
        return list(self.card.data["classes"])

    @property
    def batch_size(self) -> int:
        return max(1, PIXELS_AT_ONCE[self.device.type] // (math.prod(self.shape[1:]) // self.cell**2))

    def architecture(self) -> Settings:
        return super().architecture() | {"data.channels": self.shape[0]}

    def fine_tuning_defaults(self, needs_step: bool) -> Settings:
        """It keeps its classes and a built-in condition, though not the files of its inputs."""
        kept = {f"condition.{key}": value for key, value in self.card.condition.items() if key != "source"}
        return super().fine_tuning_defaults(needs_step) | self._data_defaults() | (kept if self.needs_input else {})

    def _data_defaults(self) -> Settings:
        kept: Settings = {
            "data.size": as_size(self.shape[1:]),
            "data.vae": self.vae and self.card.data["vae"]["source"],
        }
        return kept | ({"data.labels": True} if self.classes else {})

    def sample(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | None = None,
        seed: int = 0,
        label: int | str | None = None,
        guidance: float | None = None,
        grid: str | None = None,
        noise: Tensor | None = None,
        input: Any = None,
        precision: str | None = None,
        strength: float | None = None,
        mask: Any = None,
        between: int | None = None,
        fit: bool | None = None,
    ) -> Any:
        """`n` images (16), or those of `noise`, or `n` (1) for each `input`, as N x C x H x W in the data's type.

        Without `label`, the classes take turns. Outputs of several sizes come as a list.
        """
        sampling = self.sampling(steps=steps, solver=solver, guidance=guidance, grid=grid, precision=precision)
        edit = Edit(**convert_all(options_of(Edit), {"strength": strength, "between": between, "fit": fit}))
        outputs = plan_outputs(self, SampleOptions(n, seed, label, input, mask, edit, noise), default=16)
        made = [picture for batch in outputs.make(range(len(outputs.names)), sampling) for picture in batch]
        return torch.stack(made) if len({picture.shape for picture in made}) == 1 else made

    def read(self, source: str, as_input: bool, fit: tuple[int, int] | None) -> Iterator[tuple[str, np.ndarray]]:
        """Files like the input of its condition, or else like its data. Each is H x W x C."""
        of_input = self.card.data["input"] if as_input else {}
        levels = of_input.get("levels", self.card.data.get("levels"))
        return read_pictures(source, of_input.get("channels", self.shape[0]), fit, levels)

    def read_masks(self, source: str, fit: tuple[int, int] | None) -> Iterator[tuple[str, np.ndarray]]:
        """True where a pixel is to be filled."""
        return ((name, pixels >= 128) for name, pixels in read_pictures(source, 1, fit))

    def pictures(self, x: Tensor) -> Tensor:
        return self.codec.decode(finite(x)).cpu().contiguous()

    def noise(self, seed: int, rows: range) -> Tensor:
        return sample_noise(seed, rows, self.inputs.shape)

    def generate(
        self, rows: range, sampling: Sampling, seed: int, noise: Tensor | None = None, *given: Any
    ) -> Iterator[Tensor]:
        """Samples number `rows`, a batch at a time, on the device and in the codec's units."""
        for part in self.batches(rows):
            x = self.noise(seed, part) if noise is None else noise[part.start : part.stop].float()
            yield self.from_flow(self.solve(self.velocity_of(part, sampling.guidance, *given), x, sampling))

    def batches(self, rows: range) -> Iterator[range]:
        return (rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size))

    def velocity_of(self, rows: range, guidance: float = 0.0, label: Any = None, input: Any = None) -> Model:
        if self.needs_input and input is None:
            raise UserError(
                f"This model was trained with condition={self.card.condition['name']}, so it works only on an input=, "
                f"as in: {self.sample_command('MODEL')}"
            )
        values = self.labels_of(rows, label)
        if condition := self.conditions.get("condition"):
            values["condition"] = condition.for_sampling(rows, input).to(self.device)
        return self.velocity_given(values, guidance)

    def labels_of(self, rows: range, label: Any, take_turns: bool = True) -> dict[str, Tensor]:
        """A given picture has a class of its own, so for one of those the label is hidden, and takes no turns."""
        if not self.classes:
            if label is not None:
                raise UserError("This model knows no classes. Drop label=, or train one with data.labels=true.")
            return {}
        values = self.conditions["label"].for_sampling(rows, label).to(self.device)
        if label is None and not take_turns:
            if not self.card.training.get("data.label_dropout"):
                raise UserError("This model always trained with a label, so name the input's class with label=.")
            values = self.conditions["label"].hidden(values)
        return {"label": values}

    def velocity_given(self, values: Mapping[str, Tensor], guidance: float = 0.0) -> Model:
        """For a state of the training size, or a larger one."""
        values = self.folded(values)
        null = {name: self.conditions[name].hidden(v) for name, v in values.items() if self._was_hidden(name)}
        network = tiled(self.network(), self.inputs.shape[1:], self.batch_size, self.multiple // self.cell)
        return self.velocity(guided(network, null, guidance), **values)

    @property
    def multiple(self) -> int:
        """Of pixels, which holds whole places of the flow and whole pixels of an input."""
        return math.lcm(self.cell, self.condition.factor if isinstance(self.condition, PictureCondition) else 1)

    def folded(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """As the network takes them. Beside latents, the pixels of each cell of a picture become channels."""
        if self.latents and isinstance(self.condition, PictureCondition):
            return {**values, "condition": nn.functional.pixel_unshuffle(values["condition"], self.cell)}
        return dict(values)

    def _was_hidden(self, name: str) -> bool:
        return bool(self.card.training.get("data.label_dropout") if name == "label" else self.condition.dropout)

    @property
    def spread(self) -> float | None:
        """Of the noise around the input, if the flow starts there."""
        return self.card.data.get("input", {}).get("noise")

    def to_flow(self, x: Tensor, values: Mapping[str, Tensor] = {}) -> Tensor:
        """From the codec's units to what flows: latents, the difference from the input, or the picture itself."""
        if self.latents:
            return self.latents.encode(x)
        return (x - values["condition"][:, :-1]) / self.spread if self.spread else x

    def from_flow(self, x: Tensor, values: Mapping[str, Tensor] = {}) -> Tensor:
        if self.latents:
            return self.latents.decode(x)
        return values["condition"][:, :-1] + self.spread * x if self.spread else x

    @torch.no_grad()
    def invert(self, images: Tensor, steps: int = 50, solver: str = "heun", label: int | str | None = None) -> Tensor:
        """The noise from which `sample(noise=...)`, with the same steps and solver, returns these images."""
        self.require_field("Inversion")
        sampling = self.sampling(steps=steps, solver=solver)
        if not self.codec.takes(images) or sampling.solver == "fitted":
            raise UserError("invert takes images of the data's type, such as uint8, and a solver that is not fitted.")
        times, noise = GRIDS[sampling.grid](sampling.steps)[::-1], []
        job = self.for_job(sampling, len(images))
        for rows in self.batches(range(count_of(images, self.shape))):
            velocity = job.velocity_of(rows, sampling.guidance, label)
            x = job.to_flow(self.codec.encode(images[rows.start : rows.stop].to(self.device)))
            noise.append(SOLVERS[sampling.solver](velocity, x, times).cpu())
        return torch.cat(noise)

    def log_prob(
        self, images: Any, label: int | str | None = None, input: Any = None, steps: int | None = None, seed: int = 0
    ) -> Tensor:
        """The log density of each of N x C x H x W, in the data's own units. `input` has a row for each."""
        return log_prob(self, images, label, input, steps, seed)
