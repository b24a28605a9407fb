"""Flows in an autoencoder's latents, and alignment. The frozen networks are tiny, with random weights."""

import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from kit import assert_same, picture, state, tiny, train, weights, words, write_pictures
from transformers import Dinov2Config, Dinov2Model, ResNetConfig, ResNetModel

import imgflow
from imgflow.api.tasks import resolve
from imgflow.api.training import configure
from imgflow.images.networks.vae import Vae
from imgflow.images.task import ImageTask
from imgflow.runs.journal import read_log
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches

OWN = {"data__source": "data", "data__size": 16, "data__augment": "flip"}
LATENT = OWN | {"data__vae": "vae"}
ALIGNED = {"align": "dinov2", "align__encoder": "dino"}
DIT = {"model": "dit_tiny", "model.width": 32, "model.depth": 3}
PAIR = {"block_out_channels": (8, 8), "norm_num_groups": 4}
VAES = {
    "AutoencoderKL": PAIR
    | {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2},
    "AutoencoderTiny": {
        **dict.fromkeys(["encoder_block_out_channels", "decoder_block_out_channels"], (8, 8)),
        **dict.fromkeys(["num_encoder_blocks", "num_decoder_blocks"], (1, 1)),
    },
    "AutoencoderDC": {
        "latent_channels": 4,
        **dict.fromkeys(["encoder_block_out_channels", "decoder_block_out_channels"], (8, 8)),
        **dict.fromkeys(["encoder_layers_per_block", "decoder_layers_per_block"], (1, 1)),
        **dict.fromkeys(["encoder_qkv_multiscales", "decoder_qkv_multiscales"], ((), ())),
    },
}


def write_vae(kind="AutoencoderKL", folder="vae"):
    getattr(diffusers, kind)(**VAES[kind]).save_pretrained(folder)


@pytest.fixture(autouse=True)
def files(own_directory, monkeypatch):
    monkeypatch.setenv("IMGFLOW_CACHE", str(Path("cache").resolve()))
    write_pictures("data", 12), write_vae()
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)).save_pretrained("dino")


def task_and_batch(**changes):
    config = resolve("digits", tiny(**changes))
    with Batches(task := ImageTask(config, alone()), config, alone(), "train") as batches:
        return task, batches(0)[0].examples


@pytest.mark.parametrize("kind", VAES)
def test_the_cache_holds_the_latents_of_each_picture_and_of_its_mirror_image(kind):
    write_vae(kind, "other")
    task, latents = task_and_batch(**OWN, data__vae="other")
    rows = torch.from_numpy(np.array(task.images.pixels)).movedim(3, 1)
    plain, mirrored = (
        torch.cdist(latents.data.flatten(1), task.model.to_flow(x / 127.5 - 1).flatten(1)) for x in (rows, rows.flip(3))
    )
    nearest = torch.stack([plain.amin(1), mirrored.amin(1)])
    assert (nearest.amin(0) < 0.1 * nearest.amax(0)).all() and set(nearest.argmin(0).tolist()) == {0, 1}
    assert latents.data.shape[1:] == (4, 8, 8) and latents.data.std().item() == pytest.approx(1, abs=0.15)


def test_a_model_carries_its_autoencoder_and_works_in_pixels(cli):
    run = train(**LATENT, eval__select="kid")
    shutil.rmtree("vae"), shutil.copytree(run.path / "last", "shared")
    model, given = imgflow.load("shared"), torch.from_numpy(np.array(picture(0, (21, 19)))).movedim(2, 0)[None]
    assert model.sample(2).shape == (2, 3, 16, 16) and model.invert(model.sample(2), 2).shape == (2, 4, 8, 8)
    mask = torch.rand(1, 1, 19, 21) < 0.1
    assert torch.equal((model.sample(input=given, mask=mask, steps=3) != given).any(1, True), mask)
    assert json.loads(cli("eval", run, "metrics=copied,fd_pixels").out)["copied"] == 0
    assert str(Path.cwd()) not in "".join(file.read_text() for file in Path("shared").rglob("*.json"))
    tuned = train(data__source="data", data__size=24, init_from="shared", eval__every=0)
    assert imgflow.load(tuned).sample(1).shape == (1, 3, 24, 24)
    write_vae(folder="shared/vae")
    with pytest.raises(imgflow.UserError, match="not the autoencoder"):
        imgflow.load("shared")


def test_interrupted_encoding_goes_on_from_its_last_shard(monkeypatch):
    encode, calls = Vae.encode, []

    def counted(vae, x, *others):
        calls.extend([len(x)] * (x.shape[2] == 16))
        if len(calls) == 5 and x.shape[2] == 16:
            raise KeyboardInterrupt
        return encode(vae, x, *others)

    monkeypatch.setattr("imgflow.images.data.encoded.SHARD_PIXELS", {"cpu": 4 * 16 * 16})
    monkeypatch.setattr(Vae, "encode", counted)
    with pytest.raises(KeyboardInterrupt):
        task_and_batch(**LATENT)
    task_and_batch(**LATENT), task_and_batch(**LATENT)
    assert calls == [4] * 7  # three shards in two views, and the one that was cut off
    assert not list(Path("cache/shards").glob("*/values.npy"))


def test_prepare_scores_the_reconstructions(cli):
    line = next(x for x in cli("prepare", *words(tiny(**LATENT))).out.splitlines() if x.startswith("autoencoder"))
    assert float(line.split()[2]) > float(line.split()[-4])


@pytest.mark.parametrize("network", [{}, DIT])
def test_alignment_is_a_term_that_falls_and_is_in_no_saved_model(network):
    def run(**changes):
        settings = tiny(**LATENT, train__steps=20, train__log_every=10, eval__every=0, **changes) | network
        return imgflow.train("digits", {k: v for k, v in settings.items() if k != "model.channels" or not network})

    with_term = run(**ALIGNED)
    aligned, plain = (weights(found.path / "last") for found in (with_term, run()))
    first, last = (line["loss_terms/alignment"] for line in read_log(with_term.path))
    assert last < 0.97 * first < 0.5
    assert aligned.keys() == plain.keys() and any(not torch.equal(aligned[name], plain[name]) for name in plain)


@pytest.mark.parametrize("objective", ["flow", "unrolled", "shortcut"])
def test_an_aligned_run_resumes_exactly_and_ignores_micro_batches(objective):
    same = OWN | ALIGNED | {"eval__every": 0, "optimizer": "adamw", "optimizer__decay": 0, "objective": objective}
    train(run_dir="parts", train__steps=2, **same)
    whole = state(train(run_dir="whole", **same))
    assert_same(state(train(run_dir="parts", **same)), whole)
    split = state(train(run_dir="split", train__micro_batch=4, **same))
    assert_same(*({k: v for k, v in s.items() if k.startswith("live.projection")} for s in (split, whole)), 1e-3)


def test_resnet_can_judge_and_dinov2_cannot_choose_for_an_aligned_run():
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])).save_pretrained("resnet")
    assert train(**OWN, eval__features="resnet", eval__weights="resnet").best.scores["fd_resnet"] > 0
    with pytest.raises(imgflow.UserError, match="flattered"):
        train(**OWN, **ALIGNED, eval__features="dinov2")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data__size": 15}, "multiples of 2"),
        ({"data__vae": "dino"}, "AutoencoderKL"),
        ({"data__augment": "edm"}, "flip"),
        ({"condition": "upscale", "condition__start": "input"}, "start=noise"),
    ],
)
def test_what_cannot_be_encoded_is_refused(changes, cause):
    with pytest.raises(imgflow.UserError, match=cause):
        train(**LATENT | changes)


@pytest.mark.parametrize("network", [{}, DIT])
@pytest.mark.parametrize("condition", ["upscale", "inpaint", "colour", "paired"])
def test_a_model_of_latents_takes_a_picture_as_its_condition(condition, network):
    partners = {"condition__source": "data"} if condition == "paired" else {}
    settings = tiny(**LATENT, condition=condition, **partners) | network
    run = imgflow.train("digits", {k: v for k, v in settings.items() if k != "model.channels" or not network})
    assert run.best.scores["psnr_trivial"] > run.best.scores["psnr"] > 0
    model, factor = imgflow.load(run), 4 if condition == "upscale" else 1
    first, second = (torch.from_numpy(np.array(picture(i, (21, 19)))).movedim(2, 0)[None] for i in (0, 1))
    given = first[:, :1] if condition == "colour" else first
    mask = torch.rand(1, 1, 19, 21) < 0.5 if condition == "inpaint" else None
    made = model.sample(input=given, mask=mask, steps=2)
    assert made.shape == (1, 3, 19 * factor, 21 * factor)
    assert mask is None or torch.equal((made != given).any(1, True), mask)
    both = torch.cat([first, second])[..., :16, :16]
    assert model.sample(input=both, between=3, steps=2).shape == (3, 3, 16, 16)


def test_a_condition_is_mirrored_with_its_latents():
    task, examples = task_and_batch(**LATENT, condition="paired", condition__source="data", condition__dropout=0)
    given = torch.nn.functional.pixel_shuffle(examples.condition["condition"], 2)[:, :3]
    right, wrong = ((task.model.to_flow(x) - examples.data).flatten(1).norm(dim=1) for x in (given, given.flip(3)))
    assert (right < 0.1 * wrong).all()


def test_targets_that_are_computed_at_each_step_are_the_cached_ones():
    cached, computed = (task_and_batch(**LATENT, **ALIGNED, align__cache=cache)[1] for cache in (True, False))
    assert torch.allclose(cached.condition["target"].float(), computed.condition["target"], atol=0.1)
    assert torch.equal(cached.data, computed.data)


def test_encoding_says_its_size_first_and_is_refused_where_it_cannot_fit(monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(imgflow.UserError, match="IMGFLOW_CACHE"):
        patch.setattr("imgflow.images.data.encoded.free_bytes", lambda path: 12_000)
        task_and_batch(**LATENT)
    task_and_batch(**LATENT)
    assert "latents of 12 pictures: 12.3kB" in capsys.readouterr().err  # 12 x 2 views x 4 x 8 x 8, of two bytes


def test_the_latent_recipe_is_sized_from_the_data_and_the_hardware(monkeypatch):
    def sized(**settings):
        config, _ = configure("latent", {"data.source": "photos"} | settings)
        return config.data.size, config.model.name, config.train.steps, config.eval.every

    write_pictures("photos", 64, (150, 100))
    monkeypatch.setattr("imgflow.config.resolve.default_device", lambda: torch.device("cpu"))
    assert sized() == (96, "dit_tiny", 3000, 1500)
    assert sized(**{"data.size": 256, "train.steps": 7, "eval.every": 0}) == (256, "dit_tiny", 7, 0)
    monkeypatch.setattr("imgflow.config.resolve.default_device", lambda: torch.device("cuda"))
    assert sized() == (96, "dit_s", 2000, 200)
    monkeypatch.setattr("imgflow.images.sizing.LARGE_DATA", 64)
    assert sized()[1] == "dit_b" and sized(model="dit_s")[1] == "dit_s"
