"""Conditions that are pictures. Their tensors are in the codec's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.values import Help
from imgflow.models.conditions import Condition, Continuous, Values

Start = Annotated[Literal["noise", "input"], Help("where the flow starts")]
LUMA = (0.299, 0.587, 0.114)  # as in Pillow's greys
BOXES, STROKES = 3, 4
OUTPAINTED, SCATTERED = 0.15, 0.1  # shares of the training masks
PROJECTIONS = 4


class PictureCondition(Continuous):
    """An *observation* is what the user gives as `input=`. The network gets its `value`, at the size of the output.

    The last channel of a value is 1 where the others are known, so a hidden value is one of which nothing is known.
    """

    derived: ClassVar[bool] = True  # from the data itself
    factor = 1  # of the output's sides to the observation's
    start = "noise"
    noise: float | None = None

    def channels(self, of_data: int) -> int:
        """Of what the user gives."""
        return of_data

    def observe(self, x: Tensor, uniform: Callable[..., Tensor]) -> Tensor:
        """Of clean samples. `uniform(*shape)` draws for each of them."""
        raise NotImplementedError

    def value(self, observed: Tensor) -> Tensor:
        return nn.functional.pad(observed, (0, 0, 0, 0, 0, 1), value=1.0)

    def trivial(self, value: Tensor, channels: int) -> Tensor:
        """The answer that takes no model."""
        return value[:, :-1].expand(-1, channels, -1, -1)

    def agree(self, x: Tensor, observed: Tensor) -> Tensor:
        """A sample, changed as little as it takes to fit the observation."""
        return x


@dataclass(frozen=True)
class MayStartFromInput(PictureCondition):
    """From the input `c`, the path is `(1 - t) x0 + t (c + noise * e)`: the usual path of `(x0 - c) / noise`."""

    noise: Annotated[float | None, Help("its spread around the input; default: from the data", above=0)] = None

    @classmethod
    def defaults_for(cls, data: object) -> dict[str, str]:
        return {"start": "noise"} if getattr(data, "vae", None) else {}

    def __post_init__(self) -> None:
        if self.noise and self.start != "input":
            raise ValueError("noise has no effect unless start=input")


@dataclass(frozen=True, kw_only=True)
class Paired(MayStartFromInput):
    derived = False
    source: Annotated[str, Help("Give the inputs: pictures of the same names, or an array of the same rows.")]
    start: Start = "noise"

    def trivial(self, value: Tensor, channels: int) -> Tensor:
        """The input itself, or else the mean of its channels."""
        given = value[:, :-1]
        return given if given.shape[1] == channels else given.mean(1, keepdim=True).expand(-1, channels, -1, -1)


@dataclass(frozen=True)
class Upscale(MayStartFromInput):
    factor: Annotated[int, Help("of each side", least=2, most=32)] = 4
    start: Start = "input"

    def observe(self, x: Tensor, uniform: object = None) -> Tensor:
        """As Pillow's bicubic filter shrinks."""
        sides = [side // self.factor for side in x.shape[2:]]
        return nn.functional.interpolate(x, sides, mode="bicubic", antialias=True)

    def value(self, observed: Tensor) -> Tensor:
        return super().value(self._enlarged(observed))

    def agree(self, x: Tensor, observed: Tensor) -> Tensor:
        for _ in range(PROJECTIONS):
            x = x + self._enlarged(observed - self.observe(x))
        return x

    def _enlarged(self, small: Tensor) -> Tensor:
        return nn.functional.interpolate(small, [side * self.factor for side in small.shape[2:]], mode="bicubic")


@dataclass(frozen=True)
class Colour(MayStartFromInput):
    start: Start = "input"

    def channels(self, of_data: int) -> int:
        return 1

    def observe(self, x: Tensor, uniform: object = None) -> Tensor:
        return torch.stack([weight * channel for weight, channel in zip(LUMA, x.split(1, 1), strict=True)]).sum(0)

    def agree(self, x: Tensor, observed: Tensor) -> Tensor:
        return x + observed - self.observe(x)


@dataclass(frozen=True)
class Inpaint(PictureCondition):
    def observe(self, x: Tensor, uniform: Callable[..., Tensor]) -> Tensor:
        return self.masked(x, ~random_holes(x, uniform))

    def masked(self, x: Tensor, known: Tensor) -> Tensor:
        return torch.cat([x * known, known.to(x.dtype)], 1)

    def value(self, observed: Tensor) -> Tensor:
        return observed

    def trivial(self, value: Tensor, channels: int) -> Tensor:
        """The hole in the mean of the known pixels."""
        picture, known = value[:, :-1], value[:, -1:]
        return picture + (1 - known) * picture.sum((2, 3), True) / known.sum((2, 3), True).clamp_min(1)

    def agree(self, x: Tensor, observed: Tensor) -> Tensor:
        return torch.where(observed[:, -1:] > 0, observed[:, :-1], x)


def random_holes(like: Tensor, uniform: Callable[..., Tensor]) -> Tensor:
    """N x 1 x H x W: upright boxes and slanted strokes, or all but those, or scattered pixels."""
    height, width = like.shape[2:]
    y, x, tall, wide, turn, used = uniform(BOXES + STROKES, 6)[..., None, None].unbind(2)
    number = torch.arange(BOXES + STROKES, device=like.device)[:, None, None]
    is_stroke = number >= BOXES
    down = (torch.arange(height, device=like.device)[:, None] + 0.5) / height - y
    across = (torch.arange(width, device=like.device) + 0.5) / width - x
    angle = math.pi * turn * is_stroke
    along, aside = across * angle.cos() + down * angle.sin(), down * angle.cos() - across * angle.sin()
    inside = (along.abs() < 0.1 + 0.4 * wide) & (aside.abs() < (0.1 + 0.3 * tall) * (1 - 0.8 * is_stroke))
    holes = (inside & ((used < 0.3) | (number == 0))).any(1, keepdim=True)
    kind, density = uniform(2, 1, 1, 1).unbind(1)
    holes = torch.where(kind < OUTPAINTED, ~holes, holes)
    return torch.where(kind > 1 - SCATTERED, uniform(1, height, width) < 0.2 + 0.78 * density, holes)


CONDITIONS = Menu(
    {"none": Condition, "paired": Paired, "upscale": Upscale, "inpaint": Inpaint, "colour": Colour, "values": Values},
    (Condition,),
)
