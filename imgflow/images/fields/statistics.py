"""What fields are compared by: their values, their power spectra, and how their channels go together."""

import math
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

BINS, REACH, CORE = 1024, 1000.0, 0.25  # bins are even within CORE spreads of 0, and grow from there up to REACH
LAST = math.asinh(REACH / CORE)
EDGES = CORE * torch.linspace(-LAST, LAST, BINS + 1, dtype=torch.float64).sinh()
# Power under this share of a channel's mean power counts as none: smooth data has only rounding errors there.
POWER_FLOOR = 1e-4
TINY = 1e-10  # a variance, in that of the data
CHUNK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Summary:
    """Sums over standardised fields, so that batches and processes add up. They are kept on the CPU."""

    count: int
    sums: Tensor  # C x H x W
    squares: Tensor  # C x H x W
    products: Tensor  # C x C, averaged over a field
    histograms: Tensor  # 3 x C x BINS: of values, and of the differences between rows and between columns
    power: Tensor  # C x rings

    @classmethod
    def of(cls, x: Tensor) -> Self:
        """Of N x C x H x W."""
        first, *others = map(cls._of_chunk, x.detach().split(max(1, CHUNK_VALUES // math.prod(x.shape[1:]))))
        return sum(others, first)

    @classmethod
    def _of_chunk(cls, x: Tensor) -> Self:
        x = x.cpu().double() if x.device.type == "mps" else x.double()
        products = torch.einsum("nchw,ndhw->cd", x, x) / math.prod(x.shape[2:])
        histograms = torch.stack([_histogram(values) for values in (x, x.diff(dim=2), x.diff(dim=3))])
        return cls(len(x), x.sum(0).cpu(), x.square().sum(0).cpu(), products.cpu(), histograms, _power(x))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def __radd__(self, zero: int) -> Self:
        """For `sum`."""
        return self

    @property
    def map(self) -> Tensor:
        return self.sums / self.count

    @property
    def mean(self) -> Tensor:
        return self.map.mean((1, 2))

    @property
    def covariance(self) -> Tensor:
        return self.products / self.count - self.mean.outer(self.mean)

    @property
    def std(self) -> Tensor:
        return self.covariance.diagonal().clamp(min=0).sqrt()

    @property
    def correlation(self) -> Tensor:
        """0 for a constant channel."""
        std = self.std.clamp(min=TINY**0.5)
        return self.covariance / std.outer(std)

    @property
    def shares(self) -> Tensor:
        """Of each bin in each histogram."""
        return self.histograms / self.histograms.sum(-1, keepdim=True).clamp(min=1)

    @property
    def spectrum(self) -> Tensor:
        """C x rings. White noise has its variance in each ring, but for the first, which lose each field's mean."""
        return self.power / self.count

    @property
    def frequencies(self) -> Tensor:
        """Of each ring, in cycles a pixel."""
        return _ring_means(_radii(*self.sums.shape[1:])[None])[0]


def compare(samples: Summary, real: Summary) -> dict[str, float]:
    """Each error is 0 for equal statistics, and a mean over the channels that vary in the data."""
    varying = real.std.square() > TINY
    # W1 is the area between two distribution functions.
    distances = (samples.shares - real.shares).cumsum(-1)[..., :-1].abs() @ (EDGES[2:] - EDGES[:-2]) / 2
    floor = POWER_FLOOR * real.std.square()[:, None]
    ratios = ((samples.spectrum + floor) / (real.spectrum + floor)).log()
    pairs = varying.outer(varying).triu(1)
    errors = {
        "histogram_error": (distances.mean(0) / real.std)[varying],
        "spectrum_error": ratios[varying].abs(),
        "correlation_error": (samples.correlation - real.correlation)[pairs].abs(),
        "map_error": (_map_distance(samples, real) / real.std)[varying],
    }
    finite = bool(samples.squares.isfinite().all())
    parts = {name: float(x.sum()) / max(x.numel(), 1) if finite else math.nan for name, x in errors.items()}
    return {"field_error": sum(parts.values())} | parts


def _map_distance(samples: Summary, real: Summary) -> Tensor:
    """The root mean square difference of the maps of means, less what chance gives so few fields."""
    chance = sum((x.squares / x.count - x.map.square()) / max(x.count - 1, 1) for x in (samples, real))
    return ((samples.map - real.map).square() - chance).mean((1, 2)).clamp(min=0).sqrt()


def _histogram(x: Tensor) -> Tensor:
    channels = x.shape[1]
    bins = (((x.float().nan_to_num() / CORE).asinh() / LAST + 1) * (BINS / 2)).clamp(0, BINS - 1).long()
    bins += BINS * torch.arange(channels, device=x.device).view(-1, 1, 1)
    return bins.flatten().bincount(minlength=channels * BINS).view(channels, BINS).double().cpu()


def _power(x: Tensor) -> Tensor:
    """A Hann window keeps the jump between opposite edges out of the high frequencies."""
    height, width = x.shape[2:]
    window = torch.outer(*(torch.hann_window(side + 2, False, dtype=x.dtype)[1:-1] for side in (height, width)))
    window = (window / window.square().sum().sqrt()).to(x.device)
    centred = x - (x * window).sum((2, 3), keepdim=True) / window.sum()
    power = torch.view_as_real(torch.fft.fft2(centred * window)).square().sum(0).sum(-1)
    return _ring_means(power.cpu())


def _radii(height: int, width: int) -> Tensor:
    """Each wave's frequency in cycles a pixel, so that rings are round on a rectangle too."""
    return torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.fftfreq(width)).double()


def _ring_means(waves: Tensor) -> Tensor:
    """From C x H x W to C x rings, without the constant wave. The corners, beyond Nyquist's frequency, are one ring."""
    side = max(waves.shape[1:])
    rings = (_radii(*waves.shape[1:]) * side).round().clamp(max=side // 2 + 1).long().flatten()
    counts = rings.bincount()
    return (waves.new_zeros(len(waves), len(counts)).index_add(1, rings, waves.flatten(1)) / counts)[:, 1:]
