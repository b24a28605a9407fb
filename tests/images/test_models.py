import json
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import (
    DDIMScheduler,
    DDPMPipeline,
    DiffusionPipeline,
    FlowMatchEulerDiscreteScheduler,
    UNet2DModel,
)
from kit import hub_model, tiny, train, write_ddpm, write_pictures
from PIL import Image

import imgflow
from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.flow import euler
from imgflow.images import model as image_model
from imgflow.images.codecs import Pixels
from imgflow.models.backbones import Inputs
from imgflow.runs.journal import read_log


def gap(a, b):
    return (a.int() - b.int()).abs().max().item()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(run_dir=tmp_path_factory.mktemp("run"), train__steps=30, optimizer__lr=0.01)


@pytest.fixture(scope="module")
def ddpm(tmp_path_factory):
    return write_ddpm(tmp_path_factory.mktemp("ddpm"))


@pytest.mark.parametrize("size", [32, 64])
def test_the_unet_has_the_published_size_and_starts_at_zero(size):
    settings = resolve("cifar10", {}).model.build()
    network = settings.build(Inputs((3, size, size), False))
    assert sum(weight.numel() for weight in network.parameters()) == 35_746_307
    assert not network.unet.conv_out.weight.any() and not network.unet.mid_block.resnets[0].conv2.weight.any()
    assert network.unet.conv_in.weight.is_contiguous(memory_format=torch.channels_last)


def test_progress_is_drawn_in_a_run_that_is_never_scored():
    run = train(eval__every=0, train__validate_every=3)
    assert sorted(file.name for file in (run.path / "samples").iterdir()) == [f"step-00000000{i}.png" for i in (3, 4)]
    assert run.best is None


def test_an_image_depends_only_on_the_seed_and_its_number(run, monkeypatch):
    model = imgflow.load(run)
    images = model.sample(7, seed=3)
    assert (images.shape, images.dtype, len(images.unique(dim=0))) == ((7, 1, 8, 8), torch.uint8, 7)
    monkeypatch.setitem(image_model.PIXELS_AT_ONCE, "cpu", 3 * 64)
    assert gap(model.sample(5, seed=3), images[:5]) <= 1 < gap(model.sample(5, seed=4), images[:5])


def test_stock_diffusers_samples_the_same_images(run):
    model, folder = imgflow.load(run), run.path / "best"
    unet = UNet2DModel.from_pretrained(folder, subfolder="unet")
    scheduler = FlowMatchEulerDiscreteScheduler.from_pretrained(folder, subfolder="scheduler")
    scheduler.set_timesteps(sigmas=np.linspace(1, 1 / 5, 5))
    x = model.noise(0, range(4))
    for t in scheduler.timesteps:
        x = scheduler.step(unet(x, t).sample, t, x).prev_sample
    assert gap(Pixels().decode(x), model.sample(4, steps=5, solver="euler")) <= 1
    assert DiffusionPipeline.from_pretrained(folder)(num_inference_steps=2).images[0].size == (8, 8)


def test_a_model_folder_is_enough_and_names_no_local_path(tmp_path):
    run = train(data__source=write_pictures("f", 4))
    expected = imgflow.load(run).sample(2)
    folder = (run.path / "best").rename("elsewhere")
    assert torch.equal(imgflow.load(folder).sample(2), expected)
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_sample_writes_the_same_images_in_every_form(run, cli):
    for out in ("a.npz", "folder", "grid.png"):
        cli("sample", run, "n=3", "seed=2", f"out={out}")
    expected = imgflow.load(run).sample(3, seed=2).permute(0, 2, 3, 1).numpy()
    assert np.array_equal(np.load("a.npz")["arr_0"], expected)
    assert np.array_equal([Image.open(file) for file in sorted(Path("folder").iterdir())], expected[..., 0])
    assert np.array_equal(np.asarray(Image.open("grid.png"))[1:33:4, 35:67:4], expected[1, ..., 0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("out=full", "already holds files"),
        ("out=a.jpg", "must end in .png or .npz"),
        ("n=4", "out= is missing"),
        ("out=a.png n=0", "at least 1"),
        ("out=a.png step=4", "Did you mean steps?"),
        ("out=a.png solver=huen", "Did you mean heun?"),
        ("out=a.png solver=fitted", "imgflow tune"),
        ("out=a.png label=3", "no classes"),
        ("out=a.png guidance=2", "can't be guided"),
    ],
)
def test_a_mistake_in_sampling(run, cli, words, message):
    write_pictures("full", 1)
    assert message in cli("sample", run, *words.split(), status=2).err


@pytest.mark.parametrize(("solver", "calls"), [("euler", 3), ("heun", 5), ("multistep", 3), ("dopri5", None)])
def test_nfe_is_the_calls_counted(run, cli, monkeypatch, solver, calls):
    rows, forward = [], UNet2DModel.forward
    monkeypatch.setattr(
        UNet2DModel, "forward", lambda self, x, *a, **k: rows.append(len(x)) or forward(self, x, *a, **k)
    )
    nfe = json.loads(cli("eval", run, "n=4", "steps=3", f"solver={solver}").out)["nfe"]
    assert nfe == sum(rows) / 4 == (calls or nfe)


def test_inverting_and_sampling_again_returns_the_image(run):
    from imgflow.images.data.dataset import load_images
    from imgflow.images.data.settings import ImageData

    model = imgflow.load(run)
    real = torch.tensor(load_images(ImageData("digits", 8)).train[:4]).permute(0, 3, 1, 2)
    noise = model.invert(real, steps=60)
    assert gap(model.sample(noise=noise, steps=60, solver="heun"), real) <= 3 < gap(Pixels().decode(noise), real)


def test_labels_steer_and_guidance_steers_further(cli):
    rng = np.random.default_rng(0)
    for name, level in (("dark", 90), ("light", 160)):
        Path("f", name).mkdir(parents=True)
        for i in range(16):
            Image.fromarray(np.full((8, 8), level + rng.integers(-30, 30), np.uint8)).save(f"f/{name}/{i}.png")
    run = train(
        data__source="f",
        data__labels=True,
        data__label_dropout=0.3,
        train__steps=120,
        optimizer__lr=0.01,
        coupling="independent",
    )
    model = imgflow.load(run)

    def contrast(guidance):
        dark, light = (
            model.sample(16, 8, label=label, guidance=guidance).float().mean() for label in ("dark", "light")
        )
        return light - dark

    assert 20 < contrast(0) < contrast(3) - 10
    assert torch.equal(model.sample(2, label=1), model.sample(2, label="light"))
    assert json.loads(cli("eval", run, "steps=3", "guidance=1").out)["nfe"] == 6
    with pytest.raises(UserError, match="Did you mean light"):
        model.sample(label="ligth")


def test_a_ddpm_is_sampled_as_ddim_samples_it(ddpm):
    model, pipeline = imgflow.load(ddpm), DDPMPipeline.from_pretrained(ddpm)
    scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, timestep_spacing="trailing")
    scheduler.set_timesteps(10)
    sigmas, last = (1 / scheduler.alphas_cumprod[scheduler.timesteps] - 1).sqrt(), scheduler.alphas_cumprod[-1]
    times = [*(sigmas / ((1 - last).sqrt() + sigmas * (1 - last.sqrt()))).tolist(), 0.0]
    assert times[0] == pytest.approx(1)
    z = torch.randn(2, 1, 8, 8)
    with torch.no_grad():
        ours = euler(model.velocity(), z, times)
        for t in scheduler.timesteps:
            z = scheduler.step(pipeline.unet(z, t).sample, t, z, use_clipped_model_output=True).prev_sample
    torch.testing.assert_close(ours, z, atol=2e-3, rtol=0)


def test_other_pipelines_are_refused_by_name():
    Path("latent").mkdir()
    Path("latent/model_index.json").write_text(
        '{"_class_name": "LDMPipeline", "scheduler": ["diffusers", "DDIMScheduler"]}'
    )
    with pytest.raises(UserError, match="is a LDMPipeline"):
        imgflow.load("latent")


def fine_tune(origin, **changes):
    settings = {key: value for key, value in tiny(init_from=origin, **changes).items() if key != "model.channels"}
    return imgflow.train("digits", settings)


@pytest.mark.parametrize("objective", ["flow", "unrolled", "consistency", "shortcut", "meanflow"])
@pytest.mark.parametrize("source", ["run", "ddpm"])
def test_fine_tuning_starts_from_exactly_the_same_samples_and_then_learns(request, source, objective):
    origin, how = request.getfixturevalue(source), {"n": 3, "steps": 4, "solver": "euler", "grid": "uniform"}
    expected = imgflow.load(origin).sample(**how)
    start = fine_tune(origin, objective=objective, optimizer__lr=0, data__labels=True, train__steps=1)
    assert torch.equal(imgflow.load(start).sample(**how), expected)
    tuned = fine_tune(origin, objective=objective)
    assert read_log(tuned.path)[-1]["train/skipped"] == 0 and gap(imgflow.load(tuned).sample(**how), expected) > 0


def test_fine_tuning_refuses_another_architecture_and_outlives_its_origin():
    origin = train(run_dir="origin")
    with pytest.raises(UserError, match="brings its own parametrization=field"):
        fine_tune(origin, parametrization="x0")
    fine_tune(origin.path.resolve(), train__max_minutes=1e-9)
    (gone := origin.path.resolve()).rename("gone")
    assert fine_tune(gone).status == "finished"


def test_tune_saves_a_model_whose_few_steps_are_closer(ddpm, cli):
    cli("tune", ddpm, "steps=4", "n=16", "out=tuned")
    model, tuned = imgflow.load(ddpm), imgflow.load("tuned")
    exact = model.sample(8, steps=80).float()
    calls = []
    tuned.denoiser.network.register_forward_hook(lambda *_: calls.append(1))
    assert (tuned.sample(8) - exact).norm() < (model.sample(8, steps=4) - exact).norm() / 2
    assert len(calls) == 4
    assert torch.equal(tuned.sample(2, steps=7), model.sample(2, steps=7))
    assert "already holds files" in cli("tune", ddpm, "steps=4", "out=tuned", status=2).err


def test_the_real_ddpm_gives_smooth_varied_pictures():
    images = imgflow.load(hub_model("google/ddpm-cifar10-32")).sample(2, steps=8).float()
    assert images.shape == (2, 3, 32, 32)
    assert images.diff(dim=3).abs().mean() < 0.4 * images.std() and images.std() > 15
