"""Pictures and numbers as conditions: what the network is given, and what a user gets back."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import assert_same, launch, picture, state, tiny, train, weights, words, write_pictures
from PIL import Image

import imgflow
from imgflow.api.tasks import resolve
from imgflow.images.conditions import Colour, Upscale, random_holes
from imgflow.images.task import ImageTask
from imgflow.runs.run import Run
from imgflow.runtime.ranks import alone
from imgflow.training.batches import Batches

OWN = {"data__source": "out", "data__limit": None}
SETTINGS = {
    "paired": {"condition__source": "in"},
    "upscale": {"condition__factor": 2},
    "inpaint": {},
    "colour": {},
    "values": {"condition__columns": ["red", "number"]},
}
NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = torch.nn.Conv2d(2 * shape[0] + 1, shape[0], 1)

    def forward(self, x, t, d, condition):
        return self.layer(torch.cat([x, condition], 1))
"""


@pytest.fixture(autouse=True)
def pairs(own_directory):
    """Each input is its output's negative, in another format. The table has each output's first red value."""
    write_pictures("out", 12, (8, 8))
    Path("in").mkdir()
    rows = ["file_name,number,red"]
    for i in reversed(range(12)):
        pixels = np.asarray(picture(i, (8, 8)))
        Image.fromarray(255 - pixels).save(f"in/{i:03d}.bmp")
        rows.append(f"{i:03d}.png,{i / 2},{pixels[0, 0, 0]}")
    Path("out/metadata.csv").write_text("\n".join(rows))


def conditioned(name, **changes):
    return train(**OWN, condition=name, **SETTINGS[name] | changes)


def batch(name, index=0, **changes):
    config = resolve("digits", tiny(**OWN, condition=name, **SETTINGS[name] | {"condition__dropout": 0} | changes))
    task = ImageTask(config, alone())
    with Batches(task, config, alone(), "train") as batches:
        return task, batches(index)[0].examples


def read(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("augment", ["none", "dihedral", "edm"])
def test_a_pair_is_matched_by_name_and_augmented_together(augment):
    _, examples = batch("paired", data__augment=augment, data__augment_probability=1)
    torch.testing.assert_close(examples.condition["condition"][:, :3], -examples.data, atol=1e-5, rtol=0)
    assert (augment == "none") == torch.equal(examples.data, batch("paired")[1].data)


def test_arrays_are_paired_by_row():
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
    np.save("a.npy", pixels), np.save("b.npy", 255 - pixels), np.save("short.npy", pixels[:11])
    config = resolve("digits", tiny(data__source="a.npy", condition="paired", condition__source="b.npy"))
    x, given = ImageTask(config, alone()).feed.shown(8).view(4, 2, -1).unbind(1)
    assert torch.equal(x, 255 - given)
    with pytest.raises(imgflow.UserError, match=r"12 rows.*short\.npy has 11 rows"):
        train(data__source="a.npy", condition="paired", condition__source="short.npy")


def test_a_file_without_its_partner_is_named(cli):
    command = [
        "prepare",
        *words(tiny(data__source="out", data__limit="null", condition="paired", condition__source="in")),
    ]
    Path("in/005.bmp").rename("in/stray.bmp")
    assert "005.png" in cli(*command, status=2).err
    Path("out/005.png").unlink()
    assert "not used: stray.bmp" in cli(*command).out


def test_a_run_does_not_resume_on_other_inputs():
    run = conditioned("paired")
    picture(99, (8, 8)).save("in/003.bmp")
    with pytest.raises(imgflow.UserError, match="has changed"):
        conditioned("paired", run_dir=run.path, train__steps=6)


def test_values_go_with_their_own_picture():
    task, examples = batch("values")
    red = task.model.input_codec.decode(examples.condition["condition"][:, :2])[:, 0]
    torch.testing.assert_close(red.float(), task.model.pictures(examples.data)[:, 0, 0, 0].float())


def test_numbered_arrays_are_different_columns():
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
    np.savez("a.npz", images=pixels, gain_1=np.full(12, 0.5), gain_2=np.full(12, 7.5))
    run = train(data__source="a.npz", condition="values", condition__columns=["gain_2", "gain_1"], eval__every=0)
    assert imgflow.load(run).input_codec.mean == [7.5, 0.5]


def test_a_missing_value_is_named():
    Path("out/metadata.csv").write_text(Path("out/metadata.csv").read_text().replace("004.png,2.0", "004.png,"))
    with pytest.raises(imgflow.UserError, match=r"number needs a number for 004\.png"):
        conditioned("values")


@pytest.mark.parametrize("name", SETTINGS)
def test_noise_is_not_tied_to_a_condition(name):
    task, asked = batch(name, coupling="ot")
    default, drawn = batch(name)
    assert (default.config.coupling.name, task.config.coupling.name) == ("independent", "ot")
    assert torch.equal(asked.noise, drawn.noise)


@pytest.mark.parametrize("name", ["upscale", "colour", "paired"])
def test_a_flow_from_the_input_starts_at_the_input_and_ends_at_the_data(name):
    task, examples = batch(name, condition__start="input")
    data, given = batch(name, condition__start="noise")[1].data, examples.condition
    torch.testing.assert_close(task.model.from_flow(examples.data, given), data)
    start = task.model.from_flow(torch.zeros_like(data), given)
    torch.testing.assert_close(start, given["condition"][:, :-1].expand_as(data))
    assert examples.data.std().item() == pytest.approx(0.5, rel=0.15)


def test_derived_inputs_are_those_that_pillow_makes():
    photo = picture(0, (4, 4)).resize((32, 32), Image.Resampling.BILINEAR)
    x = torch.tensor(np.asarray(photo)).movedim(2, 0)[None].float()
    small = np.asarray(photo.resize((8, 8), Image.Resampling.BICUBIC))
    assert np.abs(Upscale().observe(x)[0].movedim(0, 2).numpy() - small).max() < 1.5
    assert np.abs(Colour().observe(x)[0, 0].numpy() - np.asarray(photo.convert("L"))).max() < 1


def test_training_holes_range_from_small_to_nearly_all():
    shares = random_holes(torch.zeros(500, 3, 24, 40), lambda *shape: torch.rand(500, *shape)).float().mean((1, 2, 3))
    assert 0 < shares.min() < 0.1 and shares.max() > 0.9 and 0.2 < shares.median() < 0.6


@pytest.mark.parametrize("objective", ["flow", "unrolled", "consistency", "shortcut", "meanflow"])
def test_every_objective_learns_from_a_picture_and_can_be_guided(objective):
    model = imgflow.load(conditioned("paired", objective=objective, eval__every=0))
    given = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    plain = model.sample(input=given)
    assert not torch.equal(plain, model.sample(input=255 - given))
    assert not torch.equal(plain, model.sample(input=given, guidance=5))


def test_an_own_network_gets_the_condition():
    Path("net.py").write_text(NETWORK)
    settings = tiny(**OWN, condition="paired", condition__source="in", model="net.py:Net")
    del settings["model.channels"]
    model = imgflow.load(imgflow.train("digits", settings), trust_code=True)
    assert not torch.equal(model.sample(input="in"), model.sample(input="out"))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_conditional_run_resumes_exactly(name):
    same = {"eval__every": 0, "optimizer__decay": 0, "data__augment": "flip"}
    conditioned(name, run_dir="parts", train__steps=2, **same)
    assert_same(state(conditioned(name, run_dir="parts", **same)), state(conditioned(name, run_dir="whole", **same)))


def test_outputs_are_named_after_their_inputs_at_any_size(cli):
    run = conditioned("upscale")
    Path("photos/old").mkdir(parents=True)
    for name, size in {"cat.jpg": (4, 4), "old/wide.png": (15, 5), "tiny.png": (3, 2)}.items():
        picture(0, size).save(f"photos/{name}")
    assert "tiles" in cli("sample", run, "input=photos", "n=2", "out=big").err
    sizes = {str(file.relative_to("big")): Image.open(file).size for file in Path("big").rglob("*.png")}
    expected = {"cat": (8, 8), "old/wide": (30, 10), "tiny": (6, 4)}
    assert sizes == {f"{name}-{k}.png": size for name, size in expected.items() for k in (0, 1)}
    assert not np.array_equal(read("big/cat-0.png"), read("big/cat-1.png"))
    assert "3 sizes" in cli("sample", run, "input=photos", "out=all.npz", status=2).err
    cli("sample", run, "input=photos/old/wide.png", "out=one.png")
    assert Image.open("one.png").size == (30, 10)
    assert "won't write over" in cli("sample", run, "input=one.png", "out=one.png", status=2).err
    assert "input=" in cli("sample", run, "out=grid.png", status=2).err


def test_inputs_of_one_stem_get_different_outputs(cli):
    for name in ("a.jpg", "a.png"):
        picture().save(write_pictures("twins", 0) / name)
    cli("sample", conditioned("colour", eval__every=0), "input=twins", "out=made")
    assert sorted(file.name for file in Path("made").iterdir()) == ["a.jpg.png", "a.png.png"]


def test_a_table_gives_outputs_input_by_input(cli):
    run = conditioned("values", optimizer__lr=0.05)
    Path("a.csv").write_text("note,number,red\nx,1,0\ny,1,250\n")
    cli("sample", run, "input=a.csv", "n=2", "out=s.npz")
    expected = imgflow.load(run).sample(input=[[0, 1], [0, 1], [250, 1], [250, 1]])
    assert np.array_equal(np.load("s.npz")["arr_0"], expected.movedim(1, 3))
    assert not torch.equal(expected[2:], imgflow.load(run).sample(input=[[0, 1]], n=4)[2:])


def test_scores_stand_beside_those_of_the_trivial_answer(cli):
    run = conditioned("paired")
    scores = json.loads(cli("eval", run, "reference=out", "input=in", "metrics=psnr,ssim").out)
    errors = [np.mean((2 * read(file).astype(float) - 255) ** 2) for file in Path("out").glob("*.png")]
    assert scores["psnr_trivial"] == pytest.approx(np.mean(10 * np.log10(255**2 / np.array(errors))))
    assert scores["n"] == 12 and scores["ssim_trivial"] < -0.9 < scores["ssim"]
    cli("sample", run, "input=in", "out=made")
    on_disk = json.loads(cli("eval", "made", "reference=out", "metrics=psnr,ssim").out)
    assert on_disk["psnr"] == pytest.approx(scores["psnr"], abs=0.01)
    assert "psnr_trivial" in run.result["scores"][0]
    assert "right answer" in cli("eval", train(), "metrics=psnr", status=2).err


@pytest.mark.parametrize("name", ["paired", "values"])
def test_a_likelihood_is_given_the_condition(name):
    model = imgflow.load(conditioned(name, eval__every=0, optimizer__lr=0.05))
    x = torch.randint(256, (1, 3, 8, 8), dtype=torch.uint8)
    first, second = (x, 255 - x) if name == "paired" else ([[0, 1]], [[250, 1]])
    assert model.log_prob(x, input=first, steps=2) != model.log_prob(x, input=second, steps=2)
    with pytest.raises(imgflow.UserError, match="one for each"):
        model.log_prob(torch.cat([x, x]), input=first)


def test_fine_tuning_can_add_a_condition_and_starts_as_its_origin():
    origin = train(**OWN, eval__every=0)
    tuned = conditioned("paired", init_from=origin.path, optimizer__lr=0, eval__every=0)
    assert torch.equal(imgflow.load(tuned).sample(input="in"), imgflow.load(origin).sample(12))


def test_fine_tuning_keeps_a_condition_and_its_noise():
    origin = conditioned("upscale", eval__every=0)
    np.save("smooth.npy", np.stack([picture(i, (2, 2)).resize((8, 8)) for i in range(12)]))
    tuned = train(data__source="smooth.npy", init_from=origin.path, optimizer__lr=0, eval__every=0)
    assert torch.equal(imgflow.load(tuned).sample(input="in"), imgflow.load(origin).sample(input="in"))


def test_a_pair_that_would_not_line_up_is_refused():
    picture(0, (32, 32)).save("in/001.bmp")
    picture(0, (12, 8)).save("in/002.bmp")
    with pytest.raises(imgflow.UserError, match=r"partners of 002\.png have another ratio"):
        conditioned("paired")


def test_two_processes_train_score_and_sample_as_one_does(cli):
    settings = tiny(**OWN, condition="inpaint", data__augment="flip", optimizer="adamw") | {"data.limit": 12}
    Image.fromarray(np.eye(8, dtype=bool)).save("mask.png")
    sample = ["sample", "one", "input=out", "mask=mask.png", "n=3"]
    one = imgflow.train("digits", settings | {"run_dir": "one"})
    launch("-m", "imgflow", "train", *words(settings), "run_dir=two")
    launch("-m", "imgflow", *sample, "out=two.npz")
    cli(*sample, "out=one.npz")
    assert_same(weights("one/last"), weights("two/last"), 1e-3)
    assert Run(Path("two")).result["scores"][0]["psnr"] == pytest.approx(one.result["scores"][0]["psnr"], abs=0.01)
    assert np.abs(np.load("one.npz")["arr_0"].astype(int) - np.load("two.npz")["arr_0"]).max() <= 1


def test_a_condition_that_does_not_fit_the_data_is_refused():
    with pytest.raises(imgflow.UserError, match="must divide"):
        conditioned("upscale", condition__factor=3)
    with pytest.raises(imgflow.UserError, match="needs colour pictures"):
        train(condition="colour")
