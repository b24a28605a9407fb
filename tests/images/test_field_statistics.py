import math
import pickle
from pathlib import Path

import pytest
import torch
from PIL import Image
from scipy.stats import wasserstein_distance

from imgflow.images.fields.plots import draw_fields, draw_statistics
from imgflow.images.fields.statistics import Summary, compare
from imgflow.models.codecs import Standardised

MIXING = torch.tensor([[1.0, 0, 0], [0.8, 0.6, 0], [-0.6, 0, 0.8]])


def filtered(x, gain):
    radius = torch.hypot(torch.fft.fftfreq(x.shape[2])[:, None], torch.fft.fftfreq(x.shape[3]))
    return torch.fft.ifft2(torch.fft.fft2(x) * gain(radius)).real


def standardised(x):
    return (x - x.mean((0, 2, 3), keepdim=True)) / x.std((0, 2, 3), keepdim=True)


def gaussian(n=512):
    return torch.einsum(
        "cd,ndhw->nchw", MIXING, standardised(filtered(torch.randn(n, 3, 24, 40), lambda k: 1 / (k + 0.05)))
    )


def skewed(n=512):
    return standardised((0.7 * gaussian(n)).exp() + torch.linspace(0, 1, 40))


def surrogate(x):
    """With the same map of means, spectra and correlations, and random phases."""
    phases = torch.fft.fft2(torch.randn(len(x), 1, *x.shape[2:])).sgn()
    return x.mean(0) + torch.fft.ifft2(torch.fft.fft2(x - x.mean(0)) * phases).real


def errors(samples, real):
    return compare(Summary.of(samples), Summary.of(real))


def test_fresh_data_scores_near_zero():
    found = errors(skewed(), skewed())
    assert list(found) == ["field_error", "histogram_error", "spectrum_error", "correlation_error", "map_error"]
    assert found["field_error"] == pytest.approx(sum(list(found.values())[1:]))
    assert found["field_error"] < 0.08


@pytest.mark.parametrize(
    ("answer", "part", "least"),
    [
        (lambda x: torch.randn_like(x), "spectrum_error", 0.5),
        (lambda x: x.mean(0).expand_as(x), "histogram_error", 0.3),
        (lambda x: standardised(filtered(x, lambda k: (-8 * k**2).exp())), "spectrum_error", 0.5),
        (lambda x: torch.stack([x[:, c].roll(c, 0) for c in range(3)], 1), "correlation_error", 0.3),
        (surrogate, "histogram_error", 0.1),
        (lambda x: x.flip(3), "map_error", 0.3),
        (lambda x: x[:1].expand_as(x), "map_error", 0.5),
    ],
    ids=["white noise", "the mean", "blurred", "decorrelated", "Gaussian", "mirrored", "one field"],
)
def test_trivial_answers_fail(answer, part, least):
    assert errors(answer(skewed(256)), skewed(256))[part] > least


def test_summaries_add_up_and_pickle():
    x = skewed(30)
    whole, parts = Summary.of(x), sum(pickle.loads(pickle.dumps(Summary.of(part))) for part in x.split(7))
    torch.testing.assert_close(vars(parts), vars(whole))
    torch.testing.assert_close(whole.correlation, x.transpose(0, 1).flatten(1).double().corrcoef())


def test_the_histograms_give_the_wasserstein_distance():
    samples, real = 1.2 * gaussian(32)[:, :1] + 0.1, standardised(skewed(32)[:, :1])
    views = [lambda x: x, lambda x: x.diff(dim=2), lambda x: x.diff(dim=3)]
    exact = sum(wasserstein_distance(view(samples).flatten(), view(real).flatten()) for view in views) / 3
    assert errors(samples, real)["histogram_error"] == pytest.approx(exact, rel=0.02)


def test_a_wave_has_its_frequency_along_either_side_of_a_rectangle():
    for wave in torch.arange(24.0)[:, None], torch.arange(40.0):
        summary = Summary.of((2 * math.pi * wave / 4).sin().expand(1, 1, 24, 40))
        assert summary.frequencies[summary.spectrum.argmax()] == pytest.approx(0.25, abs=0.01)
    assert Summary.of(3 * torch.randn(500, 1, 24, 40)).spectrum[0, 2:].tolist() == pytest.approx([9] * 19, rel=0.1)


def test_the_edges_of_a_slope_add_no_fine_detail():
    assert Summary.of(torch.linspace(-2, 2, 40).expand(1, 1, 24, 40)).spectrum[0, 10:].max() < 1e-4


def test_constant_channels_and_lost_samples():
    real, samples = gaussian(16), gaussian(16)
    real[:, 1] = 0
    assert errors(samples, real) == pytest.approx(errors(samples[:, ::2], real[:, ::2]))
    assert errors(0 * real, 0 * real)["field_error"] == 0
    assert math.isfinite(errors(0 * real[:1], real)["field_error"])
    assert math.isfinite(errors(samples[..., :1, :], real[..., :1, :])["field_error"])
    for lost in math.nan, math.inf:
        samples[0, 0, 0, 0] = lost
        assert all(map(math.isnan, errors(samples, real).values()))


def test_plots_take_any_names_and_values():
    x, names = gaussian(4), ["$\\oops{$", "p", "T"]
    x[:, 1], x[0, 2, 0, 0] = 0, math.nan
    codec = Standardised([0, 5, 1e5], [1e-3, 0, 1e3])
    drawn = [
        draw_fields(codec.decode(x), names, Path("a.png")),
        draw_statistics(Summary.of(x), Summary.of(gaussian(4)), codec, names, Path("b.png")),
    ]
    for path in drawn:
        with Image.open(path) as image:
            assert image.info["Software"] == "imgflow"
            assert len(image.convert("RGB").getcolors(2**20)) > 100
