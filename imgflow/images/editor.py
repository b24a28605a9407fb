"""Samples that are made from a picture: by the model's own condition, or on any model by editing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.flow.editing import noised, repaint, slerp, undo_steps
from imgflow.images.conditions import Inpaint, MayStartFromInput, PictureCondition
from imgflow.images.options import SampleOptions
from imgflow.images.tiles import at_least
from imgflow.runtime.seeds import derive, sample_noise

if TYPE_CHECKING:
    from imgflow.images.model import ImageModel

EDIT_STEPS = 20


class Editor:
    def __init__(self, model: "ImageModel", options: SampleOptions) -> None:
        self.model, self.options, self.edit, self.condition = model, options, options.edit, model.condition
        self.reads_condition = not options.edits  # or else an input is like the data
        self.factor = (
            self.condition.factor if isinstance(self.condition, PictureCondition) and self.reads_condition else 1
        )
        self.channels = model.card.data["input"]["channels"] if self.reads_condition else model.shape[0]
        if options.noise is not None:
            raise UserError("noise= can't be combined with pictures as input=. Use seed=.")
        if self.edit.between and (options.mask is not None or self.edit.strength is not None or (options.n or 1) > 1):
            raise UserError("between= gives its own number of whole pictures. Drop n=, mask= and strength=.")
        if isinstance(self.condition, Inpaint) and not options.edits:
            raise UserError("This model fills holes. Name them with mask=, a picture that is white where they are.")
        model.labels_of(range(1), options.label, take_turns=False)

    @property
    def fitted_sides(self) -> tuple[int, int] | None:
        """A variation is of the whole scene, so by default its input is scaled as the training pictures were."""
        is_variation = self.options.edits and self.options.mask is None and self.model.scales_files
        fits = self.edit.between or (is_variation if self.edit.fit is None else self.edit.fit)
        return (self.model.shape[1] // self.factor, self.model.shape[2] // self.factor) if fits else None

    @torch.no_grad()
    def __call__(self, inputs: Tensor, holes: Tensor | None, rows: range, sampling: Sampling) -> Tensor:
        model, inputs = self.model, inputs.to(self.model.device)
        if self.reads_condition:
            least = [side // self.factor for side in model.shape[1:]]
            observed = model.input_codec.encode(at_least(inputs, least, model.multiple // self.factor))
            labels = model.labels_of(rows, self.options.label, take_turns=False)
            x = complete(model, observed, labels, rows, sampling, self.options.seed)
        else:
            whole = partial(at_least, sides=model.shape[1:], multiple=model.cell)
            known = None if holes is None else whole(holes.float()).to(model.device) == 0
            x = self._edited(model.codec.encode(whole(inputs)), known, rows, sampling)
        made = model.pictures(x)[..., : inputs.shape[2] * self.factor, : inputs.shape[3] * self.factor]
        # The known values are the user's own, and not their round trip through the codec.
        return made if holes is None else torch.where(holes, made, inputs.cpu().to(made.dtype))

    def _edited(self, data: Tensor, known: Tensor | None, rows: range, sampling: Sampling) -> Tensor:
        model, seed, strength = self.model, self.options.seed, self.edit.strength
        is_trained = known is not None and isinstance(self.condition, Inpaint)
        if strength == 0:
            return data
        sampling = sampling if is_trained and strength is None else self._in_small_steps(sampling)
        values = self._values(data, known, rows)
        velocity, (solver, times) = model.velocity_given(values, sampling.guidance), model.solver(sampling)
        data = model.to_flow(data, values)
        x = sample_noise(seed, rows, data.shape[1:]).to(model.device)
        if strength is not None and strength < 1:
            # A model with no field knows only the steps of its grid.
            has_field = velocity.parametrization.has_field
            start = strength if has_field else min(times[:-1], key=lambda t: abs(t - strength))
            times, x = [start, *(t for t in times if t < start - 1e-6 or not t)], noised(velocity, data, x, start)
        if known is None or is_trained:
            return model.from_flow(solver(velocity, x, times), values)
        known = nn.functional.max_pool2d((~known).float(), model.cell) == 0
        noises = (sample_noise(derive(seed, "repaint", i), rows, x.shape[1:]).to(model.device) for i in count())
        return model.from_flow(repaint(velocity, x, times, data, known, noises.__next__), values)

    @torch.no_grad()
    def between(self, ends: Tensor, rows: range, sampling: Sampling) -> Iterator[Tensor]:
        """Both ends are inverted to their noise."""
        sampling = self._in_small_steps(sampling)
        model, data = self.model.for_job(sampling, len(rows)), self.model.codec.encode(ends.to(self.model.device))
        values, (solver, times) = self._values(data, None, range(2)), model.solver(sampling)
        velocity = model.velocity_given(values, sampling.guidance)
        invert = solver if velocity.parametrization.has_field else undo_steps
        first, last = invert(velocity, model.to_flow(data, values), times[::-1])
        for part in model.batches(rows):
            shares = torch.arange(part.start, part.stop, device=model.device) / ((self.edit.between or 2) - 1)
            mixed = self._values(torch.lerp(data[0], data[1], shares[:, None, None, None]), None, part)
            x = solver(model.velocity_given(mixed, sampling.guidance), slerp(first, last, shares), times)
            yield model.pictures(model.from_flow(x, mixed))

    def _values(self, data: Tensor, known: Tensor | None, rows: range) -> dict[str, Tensor]:
        """The condition of a picture that is edited: derived from it where that can be, and otherwise hidden."""
        model, condition = self.model, self.condition
        values = model.labels_of(rows, self.options.label, take_turns=False)
        if isinstance(condition, Inpaint) and known is not None:
            return values | {"condition": condition.masked(data, known)}
        if isinstance(condition, MayStartFromInput) and condition.derived:
            if any(side % condition.factor for side in data.shape[2:]):
                raise UserError(f"This model edits pictures whose sides are multiples of {condition.factor}.")
            return values | {"condition": condition.value(condition.observe(data, torch.rand))}
        if size := model.inputs.conditions.get("condition"):
            if not condition.dropout or model.spread:
                raise UserError("This model can't sample without its condition, so it can't edit a picture alone.")
            places = (size.n, *(side // model.cell for side in data.shape[2:]))
            shape = {"classes": (), "picture": places}.get(size.kind, (size.n,))
            blank = data.new_zeros(len(data), *shape, dtype=torch.long if size.kind == "classes" else data.dtype)
            blank = nn.functional.pixel_shuffle(blank, model.cell) if isinstance(condition, PictureCondition) else blank
            values["condition"] = condition.hidden(blank)
        return values

    def _in_small_steps(self, sampling: Sampling) -> Sampling:
        """A fitted solver, and the long steps of a one-step model, hold only for the whole way from the noise."""
        card = self.model.card
        if not self.model.denoiser.parametrization.has_field:
            return sampling
        if sampling.solver == "fitted" or card.min_step is not None:
            grid = "uniform" if sampling.grid == "dyadic" else sampling.grid
            sampling = replace(sampling, solver="multistep", grid=grid)
        is_default = sampling.steps == card.sampling["steps"]
        return replace(sampling, steps=max(sampling.steps, EDIT_STEPS)) if is_default else sampling


def complete(
    model: "ImageModel", observed: Tensor, labels: dict[str, Tensor], rows: range, sampling: Sampling, seed: int
) -> Tensor:
    """Samples number `rows` of a model whose condition is a picture, in the codec's units."""
    condition = model.condition
    assert isinstance(condition, PictureCondition)
    values = labels | {"condition": condition.value(observed)}
    sides = [side // model.cell for side in values["condition"].shape[2:]]
    noise = sample_noise(seed, rows, (model.inputs.shape[0], *sides))
    x = model.solve(model.velocity_given(values, sampling.guidance), noise, sampling)
    return condition.agree(model.from_flow(x, values), observed)
