"""Representation alignment (REPA, Yu et al. 2025, with iREPA's two changes), as a term of the loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import torch
from torch import Tensor, nn

from imgflow.config.choices import Menu
from imgflow.config.schema import Unaligned
from imgflow.config.values import Help
from imgflow.images.data.dataset import ImageSet
from imgflow.images.data.encoded import encoded
from imgflow.images.metrics.features import DINOV2, as_imagenet, pretrained
from imgflow.models.backbones import Backbone
from imgflow.models.denoiser import Denoiser
from imgflow.models.weights import weights_hash
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import DTYPES, choose_precision
from imgflow.runtime.ranks import Ranks

if TYPE_CHECKING:
    from imgflow.images.feed import Arrays

PIXELS_A_TOKEN, FEWEST_TOKENS, MOST_TOKENS = 16, 4, 16  # along a side
TOKENS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Dinov2:
    preset: ClassVar = {"data.augment": "flip"}
    weight: Annotated[float, Help("of the negative cosine in the loss", above=0)] = 0.5
    encoder: Annotated[str, Help("a DINOv2 model's id or folder")] = DINOV2
    cache: Annotated[bool, Help("store the tokens; false computes them at each step")] = True

    def with_targets(self, arrays: "Arrays", images: ImageSet, ranks: Ranks) -> "Arrays":
        """Each picture's patch tokens, normalised over space, since what all of them share teaches no structure."""
        device = ranks.device
        network = pretrained("Dinov2Model", self.encoder, device, "Give its folder as align.encoder.")
        rows, columns = (min(max(side // PIXELS_A_TOKEN, FEWEST_TOKENS), MOST_TOKENS) for side in images.shape[1:])
        sides = rows * network.config.patch_size, columns * network.config.patch_size
        identity, dtype = fingerprint(weights_hash(network), sides), DTYPES[choose_precision("auto", device, False)]
        network.to(dtype)

        @torch.no_grad()
        def tokens(pixels: Tensor) -> Tensor:
            parts = pixels.split(TOKENS_AT_ONCE // (rows * columns))
            found = torch.cat([network(as_imagenet(part, sides).to(dtype)).last_hidden_state[:, 1:] for part in parts])
            return nn.functional.instance_norm(found.float().mT.unflatten(2, (rows, columns)))

        if not self.cache:
            return replace(arrays, teacher=tokens)
        return replace(arrays, targets=encoded(images, "alignment targets", identity, tokens, ranks).values)


ALIGNMENTS = Menu({"none": Unaligned, "dinov2": Dinov2})


class Aligned(Denoiser):
    """Its network's inner activation learns to predict `target`. The projection is no part of the network."""

    def __init__(
        self, plain: Denoiser, backbone: Backbone, weight: float, call: Callable[[Denoiser], object], channels: int
    ) -> None:
        """`call` runs a denoiser once, which shows the width of the activation."""
        super().__init__(plain.network, plain.parametrization, plain.min_step)
        self.weight, self.as_map = weight, backbone.as_map
        self.inner: list[Tensor] = []
        self.errors: list[Tensor] = []
        backbone.inner_layer(self.network).register_forward_hook(self._keep)
        with torch.no_grad():
            call(plain)
        inner = self.as_map(self.inner.pop())
        self.projection = nn.Conv2d(inner.shape[1], channels, 3, padding=1).to(inner.device)
        self.eval()

    def _keep(self, layer: nn.Module, inputs: object, output: Tensor) -> None:
        self.inner.append(output)

    def forward(self, x: Tensor, t: Tensor, d: Tensor, target: Tensor | None = None, **condition: Tensor) -> Tensor:
        output, inner = super().forward(x, t, d, **condition), self.as_map(self.inner.pop())
        if target is not None and self.training and torch.is_grad_enabled():
            with self.autocast(x):
                predicted = self.projection(nn.functional.interpolate(inner, target.shape[2:], mode="bilinear"))
            self.errors.append(1 - torch.cosine_similarity(predicted.float(), target.float()).mean((1, 2)))
        return output

    def terms(self, data: Tensor, condition: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An objective may call the network on some rows, or several times, so all the samples share the mean."""
        errors, self.errors = self.errors, []
        return {"alignment": self.weight * torch.cat(errors).mean().expand(len(data))} if errors else {}
