"""The check for samples that are copies of training pictures."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from imgflow.images.data.augment import mirrors
from imgflow.images.data.dataset import subset
from imgflow.images.metrics.features import MAX_PIXEL_SIDE, stored_batches
from imgflow.runtime.hardware import arithmetic

PROBES = 1000  # real pictures whose spacing is measured
QUANTILE = 0.01
SHOWN_PAIRS = 32
CHUNK = 4096
MAX_TWINS, TWIN_SHARE = 64, 0.1  # of one picture: their number, and their share of the data
TWIN_GAP = 1.5  # how much further away the next picture lies


@dataclass
class Findings:
    """Of some samples. It keeps only the closest pairs: the distance, the sample, and its training picture."""

    count: int = 0
    copies: int = 0
    pairs: list[tuple[float, Tensor, Tensor]] = field(default_factory=list)

    def __add__(self, other: "Findings") -> "Findings":
        closest = sorted(self.pairs + other.pairs, key=lambda pair: pair[0])[:SHOWN_PAIRS]
        return Findings(self.count + other.count, self.copies + other.copies, closest)

    @property
    def pictures(self) -> Tensor:
        return torch.stack([picture for _, *pair in self.pairs for picture in pair])


class CopyCheck:
    """A copy lies closer to a training picture than 99% of these lie to their nearest other one.

    It must also be twice as close to it as that picture's own neighbour is: a blurred sample is near every plain
    picture, and copies none. A picture's twins are not its neighbours. Distances are the RMS of pixels at up to
    32x32, and a mirrored copy is a copy.
    """

    def __init__(self, pixels: np.ndarray, rows: np.ndarray, augment: str, device: torch.device) -> None:
        self.pixels, self.rows, self.device = pixels, rows, device
        self.symmetry = "dihedral" if augment == "dihedral" else "flip"

    @cached_property
    def _training(self) -> Tensor:
        return torch.cat([self._small(batch) for batch in stored_batches(self.pixels, self.rows)])

    @cached_property
    def _scales(self) -> tuple[float, float]:
        """The distance below which two real pictures are one that was saved twice, and that of the quantile."""
        probes = torch.from_numpy(subset(len(self.rows), PROBES)).to(self.device)
        least = 0.1 * self._training[probes].float().std(0, correction=0).mean().item()
        twins = max(least, self._spacing(probes, least).median().item() / 4)
        return twins, self._spacing(probes, twins).clamp_max(255).quantile(QUANTILE).item()

    def __call__(self, samples: Tensor) -> Findings:
        twins, radius = self._scales
        distance, index = (found[:, 0] for found in self._nearest(self._small(samples), 1))
        close = distance < radius
        copies = int((distance[close] < self._spacing(index[close], twins) / 2).sum())
        chosen = distance.argsort(stable=True)[:SHOWN_PAIRS]
        originals = next(stored_batches(self.pixels, self.rows[index[chosen].cpu().numpy()]))
        pairs = zip(distance[chosen].tolist(), samples[chosen.to(samples.device)].cpu(), originals, strict=True)
        return Findings(len(samples), copies, list(pairs))

    def _small(self, images: Tensor) -> Tensor:
        side = min(*images.shape[2:], MAX_PIXEL_SIDE)
        return nn.functional.adaptive_avg_pool2d(images.to(self.device).float(), side).round().to(torch.uint8)

    def _spacing(self, index: Tensor, twins: float) -> Tensor:
        """The distance to the nearest other picture, past those closer than `twins`, and past any that lie apart."""
        count = min(MAX_TWINS, max(1, int(TWIN_SHARE * len(self.rows)))) + 1
        distances = self._nearest(self._training[index], count, index, twins)[0]
        after_gap = (distances > TWIN_GAP * distances.roll(1, 1)) & distances.isfinite()
        return distances.where(after_gap, distances[:, :1]).amax(1)

    def _nearest(
        self, images: Tensor, count: int, own: Tensor | None = None, least: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The `count` nearest training pictures, other than each image's `own` and those closer than `least`."""
        views = torch.stack(mirrors(images.float() - 128, self.symmetry)).flatten(2)
        values, rows = [], []
        for start in range(0, len(self.rows), CHUNK):
            chunk = self._training[start : start + CHUNK].flatten(1).float() - 128
            with arithmetic("fp32", self.device):
                distances = torch.cdist(views, chunk).amin(0) / math.sqrt(chunk.shape[1])
            if own is not None:
                itself = own[:, None] == torch.arange(start, start + len(chunk), device=self.device)
                distances.masked_fill_(itself | (distances < least), math.inf)
            found = distances.topk(min(count, len(chunk)), largest=False)
            values.append(found.values)
            rows.append(start + found.indices)
        nearest = torch.cat(values, 1).topk(min(count, len(self.rows)), largest=False)
        return nearest.values, torch.cat(rows, 1).gather(1, nearest.indices)
