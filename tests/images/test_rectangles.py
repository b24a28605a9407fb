"""Rectangles, and sizes that the U-Net can't halve."""

import json

import numpy as np
import pytest
import torch
from kit import picture, train, write_pictures

import imgflow
from imgflow.api.tasks import resolve
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.decode import Preprocessing, decode


@pytest.mark.parametrize("sides", [[6, 10], [7, 7], [9, 5]])
def test_a_run_trains_scores_samples_and_fine_tunes_at_any_size(sides, cli):
    data = {"data__source": write_pictures("data", 24), "data__augment": "edm", "eval__select": "kid"}
    run = train(data__size=sides, model__channels=[16, 16, 16], **data)
    cli("sample", run, "n=4", "out=made")
    assert json.loads(cli("eval", "made", "reference=data", "features=pixels").out)["fd_pixels"] > 0
    assert json.loads(cli("eval", run, "n=4").out)["n"] == 4
    tuned = train(init_from=run.path, model__channels=[16, 16, 16], **data)
    assert list(imgflow.load(tuned).sample(2).shape) == [2, 3, *sides]


def test_a_rectangle_is_cut_from_the_middle_and_not_squeezed():
    pixels = np.asarray(picture(0, (20, 20)))
    assert np.array_equal(decode(pixels, Preprocessing((10, 20))).pixels, pixels[5:15])
    assert np.array_equal(decode(pixels, Preprocessing((20, 8))).pixels, pixels[:, 6:14])


def test_a_disc_stays_round_when_a_rectangle_is_turned():
    down, across = torch.arange(40.0)[:, None] - 19.5, torch.arange(80.0) - 39.5
    disc = (-(down**2 + across**2) / 50).exp()[None, None]
    draws = [torch.ones(1) for _ in range(12)]
    draws[4], draws[5], draws[10] = torch.tensor([0.75]), torch.zeros(1), torch.zeros(1, 2)  # a quarter turn alone
    turned, parameters = Augmentation("edm", 0.5)(disc, draws)
    assert parameters[0, 4].item() == pytest.approx(1)
    torch.testing.assert_close(turned[..., 20:60], disc[..., 20:60], atol=0.01, rtol=0)


@pytest.mark.parametrize("settings", [{"data.size": [8, 8, 8]}, {"data.size": [8, 12], "data.augment": "dihedral"}])
def test_impossible_shapes_are_refused(settings):
    with pytest.raises(imgflow.UserError, match=r"squares|\[height,width\]"):
        resolve("digits", settings)
