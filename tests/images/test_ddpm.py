"""Pretrained DDPMs beside diffusers' own samplers, with a network that is ideal but for small errors."""

import json
from pathlib import Path

import pytest
import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler, PNDMScheduler, UNet2DModel
from diffusers.models.unets.unet_2d import UNet2DOutput
from kit import tiny, write_ddpm

import imgflow
from imgflow import UserError
from imgflow.flow import Model, euler
from imgflow.flow.model import guided
from imgflow.flow.parametrizations import Ddpm
from imgflow.images.codecs import Pixels

COSINE = {"beta_schedule": "squaredcos_cap_v2"}
SCHEDULES = {
    "linear": {},
    "scaled_linear": {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
    "sigmoid": {"beta_schedule": "sigmoid"},
    "laplace": {"beta_schedule": "laplace"},
    "cosine": COSINE,
    "short_cosine": COSINE | {"num_train_timesteps": 100},
    "steep": {"beta_end": 0.05},
    "zero_snr": {"rescale_betas_zero_snr": True},
}
PREDICTIONS = ["epsilon", "v_prediction", "sample"]
LIMITS = [
    {"clip_sample": False},
    {},
    {"clip_sample_range": 0.5},
    {"thresholding": True, "dynamic_thresholding_ratio": 0.9, "sample_max_value": 1.5},
]
MEAN, STD, ERROR = torch.linspace(-0.5, 0.5, 64).reshape(1, 8, 8), 0.2, 0.01


@pytest.fixture(scope="module")
def unet(tmp_path_factory):
    return UNet2DModel.from_pretrained(write_ddpm(tmp_path_factory.mktemp("ddpm")) / "unet")


@pytest.fixture
def near_ideal(unet, monkeypatch):
    """Saves a pipeline. Every U-Net then is the best denoiser of N(MEAN, std^2), with an error in its raw output."""

    def save(std=STD, kind=DDPMScheduler, **config):
        scheduler = kind(**config)
        sigmas = (1 / scheduler.alphas_cumprod.double().clamp_min(1e-12) - 1).sqrt()

        def forward(self, z, level, *_, return_dict=True):
            level = torch.as_tensor(level).double().expand(len(z)).reshape(-1, 1, 1, 1)
            below = level.long().clamp(0, len(sigmas) - 2)
            sigma = sigmas[below] * (sigmas[below + 1] / sigmas[below]) ** (level - below)
            signal = (1 + sigma**2) ** -0.5
            clean = MEAN + std**2 / (std**2 + sigma**2) * (z / signal - MEAN)
            noise = (z / signal - clean) / sigma
            outputs = {"epsilon": noise, "sample": clean, "v_prediction": signal * (noise - sigma * clean)}
            output = outputs[scheduler.config.prediction_type].float() + ERROR * z.roll(1, 3).sin()
            return UNet2DOutput(output) if return_dict else (output,)

        monkeypatch.setattr(UNet2DModel, "forward", forward)
        DDPMPipeline(unet, scheduler).save_pretrained("ddpm")
        return imgflow.load("ddpm"), scheduler

    return save


def spread(x):
    return (x - MEAN).square().mean().sqrt().item()


@pytest.mark.parametrize("clip_sample", [True, False])
@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_default_sampler_gives_the_data_as_the_pipeline_does(near_ideal, schedule, prediction, clip_sample):
    model, _ = near_ideal(**SCHEDULES[schedule], prediction_type=prediction, clip_sample=clip_sample)
    pipeline = DDPMPipeline.from_pretrained("ddpm")
    pipeline.set_progress_bar_config(disable=True)
    theirs = 2 * torch.from_numpy(pipeline(64, num_inference_steps=50, output_type="np").images).movedim(3, 1) - 1
    ours = Pixels().encode(model.sample(64))
    assert abs(spread(ours) - STD) < max(abs(spread(theirs) - STD), 0.1 * STD)
    assert spread(ours.mean(0)) < STD / 4


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("schedule", ["linear", "cosine", "zero_snr"])
def test_eulers_solver_is_ddim_with_the_same_limits(near_ideal, unet, schedule, prediction, limit):
    model, scheduler = near_ideal(0.8, DDIMScheduler, **SCHEDULES[schedule], prediction_type=prediction, **limit)
    scheduler.set_timesteps(10)
    ddpm, signals = model.denoiser.parametrization, scheduler.alphas_cumprod[scheduler.timesteps].sqrt()
    sigmas = (signals**-2 - 1).sqrt()
    times = (sigmas / (ddpm.b + sigmas * (1 - ddpm.a))).tolist()
    z = torch.randn(4, 1, 8, 8)
    ours = euler(model.velocity(), z * ddpm.b * times[0] / (sigmas[0] * signals[0]), [*times, 0.0])
    for t in scheduler.timesteps:
        z = scheduler.step(unet(z, t).sample, t, z, use_clipped_model_output=True).prev_sample
    torch.testing.assert_close(ours, z, atol=2e-3, rtol=0)


def test_pndm_does_not_clip(near_ideal):
    near_ideal(kind=PNDMScheduler)
    assert imgflow.load("ddpm").denoiser.parametrization.clip is None


def test_an_unknown_prediction_type_is_refused(near_ideal):
    with pytest.raises(UserError, match="prediction_type flow_prediction"):
        near_ideal(prediction_type="flow_prediction")


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_inversion_returns_the_picture_even_where_it_is_saturated(near_ideal, prediction):
    model, _ = near_ideal(0.6, **COSINE, prediction_type=prediction)
    images = model.sample(8)
    again = model.sample(noise=model.invert(images, steps=100), steps=100, solver="heun")
    assert (images == 255).any() and (Pixels().encode(again) - Pixels().encode(images)).abs().max() < 0.05


def test_guidance_comes_before_the_limit():
    ddpm = Ddpm(torch.linspace(-4, 5, 10), "sample", clip=1.0).eval()
    network = guided(lambda z, t, d, label: label, {"label": torch.tensor([[0.5, 3.0]])}, 1.0)
    model = Model(network, ddpm, condition={"label": torch.tensor([[0.9, 1.5]])})
    torch.testing.assert_close(euler(model, torch.zeros(1, 2), [1.0, 0.0]), torch.tensor([[1.0, 0.0]]))


def test_a_prediction_beyond_the_limit_still_has_a_gradient_in_training():
    output = torch.full((1, 2), 5.0, requires_grad=True)
    Model(lambda *_: output, Ddpm(torch.linspace(-4, 5, 10), clip=1.0).train())(torch.zeros(1, 2), 0.9).sum().backward()
    assert output.grad.all()


def test_a_fine_tuned_model_trains_without_the_limit_and_samples_with_it(unet):
    def tuned(**limit):
        DDPMPipeline(unet, DDPMScheduler(**COSINE, **limit)).save_pretrained(name := f"ddpm{len(limit)}")
        settings = {key: value for key, value in tiny(init_from=name).items() if key != "model.channels"}
        return imgflow.load(imgflow.train("digits", settings))

    free, limited = tuned(), tuned(clip_sample_range=0.25)
    torch.testing.assert_close(free.denoiser.state_dict(), limited.denoiser.state_dict(), atol=0, rtol=0)
    inside, outside = (Pixels().encode(model.sample(2, solver="euler")).abs().max() for model in (limited, free))
    assert inside < 0.26 < outside


def test_a_card_without_limits_opens_and_does_not_clip(near_ideal):
    model, _ = near_ideal(0.8, clip_sample_range=0.5)
    model.save(Path("saved"))
    card = json.loads(Path("saved/imgflow.json").read_text())
    card["ddpm"] = {name: card["ddpm"][name] for name in ("log_sigmas", "prediction")}
    Path("saved/imgflow.json").write_text(json.dumps(card))
    assert imgflow.load("saved").sample(2).max() == 255
