import json

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline, UNet2DModel
from kit import tiny, train

import imgflow
from imgflow.api.tasks import resolve
from imgflow.images.data.augment import Augmentation, mirrors
from imgflow.images.task import ImageTask
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches
from imgflow.training.task import Request


def distort(x, probability, request):
    return (edm := Augmentation("edm", probability))(x, edm.draw(request))


def mirror(x, kind, request):
    return (augmentation := Augmentation(kind, 0))(x, augmentation.draw(request))[0]


def request(n, rows=slice(None)):
    return Request(0, n, rows, 0, torch.Generator().manual_seed(0), False)


@pytest.mark.parametrize(("kind", "count"), [("none", 1), ("flip", 2), ("dihedral", 8)])
def test_mirrors_are_all_drawn(kind, count):
    x = torch.rand(1, 1, 4, 4)
    drawn = mirror(x.expand(200, -1, -1, -1), kind, request(200)).unique(dim=0)
    assert len(drawn) == count and torch.equal(drawn, torch.cat(mirrors(x, kind)).unique(dim=0))


def test_the_parameters_say_what_was_done():
    x = torch.rand(400, 3, 8, 8) * 2 - 1
    changed, parameters = distort(x, 0.2, request(400))
    for flips, axes in (((0, 0), []), ((1, 0), [3]), ((0, 1), [2]), ((1, 1), [2, 3])):
        rows = (parameters == torch.tensor([*flips, *[0] * 7])).all(1)
        assert rows.any()
        torch.testing.assert_close(changed[rows], x[rows].flip(axes), atol=1e-5, rtol=0)
    assert ((changed - x).abs().amax((1, 2, 3)) > 1e-4).tolist() == parameters.any(1).tolist()
    assert torch.equal(distort(x[7:9], 0.2, request(400, slice(7, 9)))[1], parameters[7:9])


def test_a_turn_keeps_a_disc_and_a_zoom_scales_it():
    centres = torch.linspace(-1, 1, 32)
    disc = (centres[:, None].hypot(centres) < 0.4).float().expand(300, 1, -1, -1)
    changed, parameters = distort(disc, 0.5, request(300))
    rows = ~parameters[:, 7:].any(1) & (parameters.abs() < 1.5).all(1)
    areas = changed[rows].sum((1, 2, 3)) / disc[0].sum()
    torch.testing.assert_close(areas, 2 ** (-0.4 * parameters[rows, 2]), rtol=0.06, atol=0)


def test_unchanged_pictures_keep_their_own_noise_under_ot():
    def clean_noise(coupling):
        config = resolve("digits", tiny(data__augment="edm", coupling=coupling, train__batch_size=64))
        with Batches(ImageTask(config, alone("cpu")), config, alone("cpu"), "train") as batches:
            examples = batches(0)[0].examples
        return examples.noise[~examples.condition["augment"].any(1)]

    paired, drawn = clean_noise("ot"), clean_noise("independent")
    assert not torch.equal(paired, drawn) and torch.equal(paired.unique(dim=0), drawn.unique(dim=0))


@pytest.mark.parametrize(("augment", "least", "most"), [("edm", 0.95, 1), ("dihedral", 0, 0.5)])
def test_flips_leak_into_the_samples_unless_the_network_is_told(augment, least, most):
    pixels = np.random.default_rng(0).integers(0, 40, (100, 8, 8, 1), np.uint8)
    pixels[:, :4] += 200
    np.save("sky.npy", pixels)
    settings = {"data__augment": augment, "data__augment_probability": 0.3, "train__batch_size": 16}
    run = train(data__source="sky.npy", train__steps=400, eval__every=0, optimizer__lr=0.02, **settings)
    images = imgflow.load(run).sample(100, steps=8).float()
    upright = images[:, :, :4].mean((1, 2, 3)) - images[:, :, 4:].mean((1, 2, 3)) > 100
    assert least <= upright.float().mean() <= most


def test_an_augmented_model_is_still_a_plain_diffusers_model():
    folder = train(data__augment="edm", optimizer__lr=0.05).path / "best"
    model, x, t = imgflow.load(folder), torch.randn(2, 1, 8, 8), torch.tensor([0.3, 0.8])
    assert model.denoiser.network.extras["augment"].weight.any()
    stock = UNet2DModel.from_pretrained(folder, subfolder="unet")(x, 1000 * t).sample
    torch.testing.assert_close(stock, model.velocity()(x, t), atol=1e-4, rtol=0)
    assert json.loads((folder / "model_index.json").read_text())["_class_name"] == "DDPMPipeline"
    assert DiffusionPipeline.from_pretrained(folder)(num_inference_steps=2).images
