"""A few thousand pictures: the held-out share, the check for copies, and a U-Net of their size."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import tiny, write_pictures
from PIL import Image, ImageFilter

import imgflow
from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.images.data import holdout
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData
from imgflow.images.metrics import copies
from imgflow.images.model import ImageModel
from imgflow.models.backbones import Inputs
from imgflow.runs.journal import read_log

SMALL = tiny(data__source="mine", data__size=8, data__limit=None, eval__features="pixels", model="unet_tiny")


def scenes(n, seed):
    """Smooth pictures, from plain to vivid."""
    rng = np.random.default_rng(seed)
    coarse = 128 + rng.uniform(0.1, 1, (n, 1, 1, 1)) * rng.integers(-127, 128, (n, 6, 6, 3))
    return np.stack([Image.fromarray(x.astype(np.uint8)).resize((16, 16)) for x in coarse])


def copied(cli, samples, real, *more):
    np.savez("samples", samples), np.savez("real", real)
    return json.loads(cli("eval", "samples.npz", "reference=real.npz", "metrics=copied", *more).out)["copied"]


def test_copies_are_found_through_noise_mirrors_and_duplicates(cli, monkeypatch):
    monkeypatch.setattr(copies, "CHUNK", 70)
    real = scenes(200, 0)
    noisy = (real[100:140] + np.random.default_rng(0).normal(0, 2, (40, 16, 16, 3))).clip(0, 255).astype(np.uint8)
    samples = np.concatenate([scenes(60, 1), noisy[:20], noisy[20:, :, ::-1]])
    assert copied(cli, samples, real) == 0.4
    assert copied(cli, samples, np.concatenate([real, real[:150], real[100:] ^ 1])) == 0.4


def test_fresh_and_blurred_pictures_are_no_copies(cli):
    blurred = [Image.fromarray(x).filter(ImageFilter.GaussianBlur(4)) for x in scenes(100, 2)]
    assert copied(cli, np.concatenate([scenes(100, 1), blurred]), scenes(200, 0)) == 0


def test_each_sample_is_drawn_beside_its_nearest_picture(cli):
    real = scenes(20, 0)
    copied(cli, np.stack([scenes(1, 1)[0], real[7] ^ 1]), real, "nearest=pairs.png")
    grid = np.asarray(Image.open("pairs.png"))
    assert np.array_equal(grid[1:33:2, 1:33:2], real[7] ^ 1) and np.array_equal(grid[1:33:2, 35:67:2], real[7])


def test_held_out_cifar_pictures_are_no_copies(cli, real_data):
    pixels = np.array(load_images(ImageData(str(real_data / "cifar10-jpeg"), 32, limit=1200)).train)
    assert copied(cli, np.delete(pixels, slice(0, None, 6), 0), pixels[::6]) == 0


def test_a_small_set_is_selected_by_kid_against_pictures_that_do_not_train(cli, monkeypatch):
    write_pictures("mine", 40, (8, 8))
    run = imgflow.train("images", SMALL)
    assert list(run.best.scores)[:3] == ["kid", "fd_pixels", "copied"]
    assert json.loads(cli("eval", run).out) == run.result["scores"][0]

    images = load_images(ImageData("mine", 8))
    rows = holdout.split_rows(images, "auto")
    assert len(rows.held_out) == 4 and sorted([*rows.train, *rows.held_out]) == list(range(40))
    np.savez("held", images.pixels[rows.held_out])
    against_held = json.loads(cli("eval", run, "reference=held.npz", "metrics=kid").out)["kid"]
    assert against_held == pytest.approx(run.result["scores"][0]["kid"])

    cli("report", run, "out=report.html")
    assert "nearest training picture" in Path("report.html").read_text()
    monkeypatch.setattr(holdout, "SMALL_SET", 40)
    assert "kid" not in imgflow.train("images", SMALL | {"run_dir": "large"}).best.scores


@pytest.mark.parametrize(("from_step", "best"), [(3, 2), (0, None)])
def test_a_checkpoint_that_copies_is_never_best(monkeypatch, capsys, from_step, best):
    write_pictures("mine", 40, (8, 8))
    pictures, generate = torch.tensor(load_images(ImageData("mine", 8)).train).movedim(3, 1), ImageModel.generate

    def copying(model, rows, *others):
        return [model.codec.encode(pictures[:8])] if model.card.step >= from_step else generate(model, rows, *others)

    monkeypatch.setattr(ImageModel, "generate", copying)
    run = imgflow.train("images", SMALL | {"eval.every": 2})
    honest, copier = read_log(run.path)
    assert copier["eval/copied"] > 0.5 and (run.best and run.best.step) == best
    assert copier["eval/kid"] < honest["eval/kid"] or not best
    assert "can't be best/: copied is" in capsys.readouterr().err


def test_the_pictures_that_select_may_not_change():
    write_pictures("mine/train", 12, (8, 8)), write_pictures("mine/val", 3, (8, 8), first=20)
    imgflow.train("images", SMALL)
    write_pictures("mine/val", 1, (8, 8), first=30)
    with pytest.raises(UserError, match="has changed"):
        imgflow.train("images", SMALL | {"train.steps": 6})


def test_a_handful_of_pictures_still_trains():
    write_pictures("mine", 3, (8, 8))
    assert "fd_pixels" in imgflow.train("images", SMALL).best.scores
    with pytest.raises(UserError, match="needs 10 or more"):
        imgflow.train("images", SMALL | {"eval.select": "kid"})


@pytest.mark.parametrize("size", [28, 32, 48, 64, 96, 128, 256])
def test_the_unet_follows_the_size(size):
    settings = resolve("images", {"data.source": "mine", "data.size": size}).model.build()
    with torch.device("meta"):
        network = settings.build(Inputs((3, size, size), False))
    parameters = sum(weight.numel() for weight in network.parameters())
    assert 4 <= size >> len(settings.channels) - 1 < 8 and len(settings.attention) == 1
    assert parameters == 35_746_307 if size == 32 else 25e6 < parameters < 50e6
