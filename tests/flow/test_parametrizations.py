import pytest
import torch
from kit import S, gaussian_batch, gaussian_field, variance

from imgflow.flow import X0, Direct, Edm, Field, Flow, Model, heun
from imgflow.flow.model import guided
from imgflow.flow.parametrizations import Ddpm
from imgflow.flow.solvers import karras, uniform
from imgflow.flow.timing import WEIGHTINGS

OPTIMAL = {
    Field: gaussian_field,
    X0: lambda x, t, d: (1 - t[:, None]) * S**2 * x / variance(t[:, None]),
    Direct: lambda x, t, d: x - d[:, None] * gaussian_field(x, t),
    Edm: lambda x, t, d: torch.zeros_like(x),
}


@pytest.mark.parametrize("kind", OPTIMAL)
def test_the_optimal_output_gives_the_exact_gaussian_field(kind):
    batch = gaussian_batch()
    model = Model(OPTIMAL[kind], kind())
    torch.testing.assert_close(model(batch.x, batch.t, batch.d), gaussian_field(batch.x, batch.t))


@pytest.mark.parametrize("kind", [Field, X0, Edm])
def test_the_flow_carries_noise_to_the_scaled_noise(kind):
    noise = gaussian_batch().noise
    torch.testing.assert_close(heun(Model(OPTIMAL[kind], kind()), noise, uniform(200)), S * noise, atol=1e-3, rtol=0)


def test_x0_is_finite_on_the_data():
    assert Model(lambda x, t, d: x + 1, X0())(torch.zeros(1, 1), 0.0).item() == pytest.approx(-1000)


@pytest.mark.parametrize("t", [0.2, 0.5, 0.9])
def test_the_least_flow_loss_is_the_conditional_variance(t):
    model = Model(gaussian_field)
    loss = Flow().loss(model, gaussian_batch(100_000, t), model).mean()
    assert loss.item() == pytest.approx(S**2 / variance(t), rel=0.02)


def test_the_edm_loss_is_edms_in_its_own_variables():
    from dataclasses import replace

    batch = gaussian_batch(t=0.7)
    batch, sigma = replace(batch, weight=WEIGHTINGS["edm"](batch.t)), 0.7 / 0.3
    noisy, total = batch.data + sigma * batch.noise, sigma**2 + S**2
    denoised = S**2 / total * noisy + sigma * S / total**0.5 * torch.sin(noisy / total**0.5)
    theirs = total / (sigma * S) ** 2 * (denoised - batch.data).square().mean(1)
    model = Model(lambda x, t, d: x.sin(), Edm())
    torch.testing.assert_close(Flow().loss(model, batch, model), theirs)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_a_ddpm_of_gaussian_data_is_the_gaussian_flow(prediction):
    log_sigmas = torch.linspace(-7, 7, 1000, dtype=torch.float64)

    def ddpm(z, level, d):
        sigma = (-7 + 14 * level[:, None] * 1000 / 999).exp()
        signal, spread = (1 + sigma**2).rsqrt(), sigma * (1 + sigma**2).rsqrt()
        clean = signal * S**2 * z / (signal**2 * S**2 + spread**2)
        noise = (z - signal * clean) / spread
        return {"epsilon": noise, "sample": clean, "v_prediction": signal * noise - spread * clean}[prediction]

    batch, model = gaussian_batch(t=0.6), Model(ddpm, Ddpm(log_sigmas, prediction))
    # Its noisiest level keeps a thousandth of the signal.
    torch.testing.assert_close(model(batch.x, batch.t), gaussian_field(batch.x, batch.t), atol=2e-3, rtol=0)
    torch.testing.assert_close(heun(model, batch.noise, karras(200)), S * batch.noise, atol=2e-3, rtol=0)


def test_guidance_extrapolates_from_the_null_condition_in_one_batch():
    sizes, one = [], torch.ones(2)
    network = guided(lambda x, t, d, label: sizes.append(len(x)) or x * label, {"label": one}, 2.0)
    assert network(one, one, one, label=torch.tensor([5.0, 2.0])).tolist() == [3 * 5 - 2, 3 * 2 - 2] and sizes == [4]


@pytest.mark.parametrize(("min_step", "seen"), [(None, [0, 0]), (0.25, [0, 0.25]), (0.0, [0.125, 0.25])])
def test_steps_below_the_smallest_trained_one_are_asked_as_zero(min_step, seen):
    model = Model(lambda x, t, d: d[:, None], min_step=min_step)
    assert model(torch.zeros(2, 1), 1.0, torch.tensor([0.125, 0.25])).flatten().tolist() == seen
