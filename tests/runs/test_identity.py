"""A run stays the run that it was, whatever is added to, linked into or purged from its folder or the cache."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from kit import assert_same, tiny, train, weights, words, write_pictures

import imgflow
from imgflow import UserError
from imgflow.images import task
from imgflow.runs.run import Run
from imgflow.training import loop

STEADY = {"optimizer__decay": 0, "eval__every": 2}


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


@pytest.mark.parametrize(("owner", "name"), [(task, "load_images"), (loop.Learner, "step")])
@pytest.mark.parametrize("more", [[], ["seed=0"]])
def test_a_run_killed_before_its_first_checkpoint_resumes_as_itself(monkeypatch, cli, owner, name, more):
    settings = tiny(data__source=write_pictures("f", 6, (8, 8)), data__size=8, eval__features="pixels", run_dir="run")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, kill)
        imgflow.train("images", settings | {"model": "unet_tiny"})
    assert "6 colour" in cli("train", "run_dir=run", *more).err
    assert Run(Path("run")).settings["recipe"] == "images"


def test_a_finished_run_remembers_where_its_data_went_and_takes_a_new_final_score(cli):
    run = train(run_dir="run", data__source=write_pictures("old", 12))
    Path("old").rename("new")
    cli("train", "run_dir=run", "data.source=new")
    assert json.loads(cli("eval", run).out) == run.result["scores"][0]
    cli("train", "run_dir=run", "eval.final_multiple=2")
    assert run.result["scores"][0]["n"] == 16


def moved_and_linked(name):
    def change(run):
        (run / name).rename("archive")
        (run / name).symlink_to(Path("archive").resolve())

    return change


def appended(name, content):
    def change(run):
        with (run / name).open("ab") as file:
            file.write(content)

    return change


CHANGES = {
    "linked last": moved_and_linked("last"),
    "linked best": moved_and_linked("best"),
    "linked checkpoints": moved_and_linked("checkpoints"),
    "linked old checkpoint": moved_and_linked("checkpoints/step-000000002"),
    "kept checkpoint": lambda run: shutil.copytree(run / "checkpoints/step-000000002", run / "checkpoints/step-9 keep"),
    "renamed checkpoint": lambda run: shutil.copytree(
        run / "checkpoints/step-000000002", run / "checkpoints/step-000000099"
    ),
    "file among checkpoints": appended("checkpoints/step-000000005", b"x"),
    "picture among samples": appended("samples/step-999.jpg", b"\xff\xd8"),
    "damaged log": appended("metrics.jsonl", bytes(50) + b"\n[1]\n\xff\n{}\n"),
    "damaged result": appended("result.json", b"]"),
    "edited config": appended("config.yaml", b"seed: 7\n"),
    **{
        f"no {name}": lambda run, name=name: (run / name).unlink()
        for name in ("config.yaml", "metrics.jsonl", "result.json")
    },
    **{f"no {name}": lambda run, name=name: shutil.rmtree(run / name) for name in ("last", "samples", "tensorboard")},
    "emptied checkpoint": lambda run: (run / "checkpoints/step-000000004/state.safetensors").unlink(),
}


@pytest.fixture(scope="module")
def short_and_long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [train("points", run_dir=folder / str(steps), train__steps=steps, **STEADY) for steps in (4, 8)]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_folder_changes_no_result(short_and_long, cli, change):
    short, long = short_and_long
    CHANGES[change](run := shutil.copytree(short.path, Path("run")))
    archived = weights("archive") if change in ("linked last", "linked best") else None
    cli("report", run, "out=report.html"), cli("train", "run_dir=run", "train.steps=8")
    assert_same(weights(run / "last"), weights(long.path / "last"))
    assert Run(run).result == long.result
    if archived:
        assert_same(weights("archive"), archived)
    assert change != "kept checkpoint" or (run / "checkpoints/step-9 keep").exists()


def test_files_that_a_user_put_into_a_model_folder_stay():
    run = train("points", **STEADY)
    for name in ("last/notes.txt", "best/figures/a.txt"):
        (run.path / name).parent.mkdir(exist_ok=True), (run.path / name).write_text("mine")
    train("points", train__steps=8, **STEADY)
    assert (run.path / "last/notes.txt").read_text() == (run.path / "best/figures/a.txt").read_text() == "mine"


@pytest.mark.parametrize("part", ["best", "checkpoints"])
def test_a_part_of_another_run_is_refused(short_and_long, part):
    shutil.copytree(short_and_long[0].path, "run")
    shutil.copytree(train("points", seed=1, train__steps=6, **STEADY).path / part, f"run/{part}", dirs_exist_ok=True)
    with pytest.raises(UserError, match="saved by another run"):
        imgflow.train(settings={"run_dir": "run", "train.steps": 8})


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(bytes(file.stat().st_size))])
def test_a_purged_or_damaged_cache_is_built_again(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("IMGFLOW_CACHE", str(tmp_path / "cache"))
    first = train(run_dir="first")
    files = [file for file in Path("cache").rglob("*") if file.suffix in (".u8", ".npy")]
    assert {file.parts[1] for file in files} == {"images", "groups", "features"}
    for file in files:
        damage(file)
    assert train(run_dir="second").result == first.result


def test_a_cache_that_is_deleted_during_a_run_changes_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("IMGFLOW_CACHE", str(tmp_path / "cache"))
    first, step = train(run_dir="first"), loop.Learner.step
    monkeypatch.setattr(loop.Learner, "step", lambda *given: shutil.rmtree("cache", True) or step(*given))
    assert train(run_dir="second").result == first.result


def test_a_longer_run_says_what_happens_to_a_rate_that_has_begun_to_fall(cli):
    command = ["train", "recipe=points", *words(tiny("points", optimizer__lr=0.01))]
    assert "learning rate" not in cli(*command).err
    assert "from 0.005 to 0.01" in cli(*command, "train.steps=20").err


NET = """
import torch
from blocks.scale import FACTOR

class Net(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(3, 2)

    def forward(self, x, t, d):
        return super().forward(torch.cat([x, FACTOR * t[:, None]], 1))
"""


@pytest.mark.parametrize("name", ["nets/mine.py:Net", "{}/nets/mine.py:Net", "nets.mine:Net"])
def test_a_model_keeps_its_code_and_the_files_that_it_imports(monkeypatch, tmp_path, name):
    monkeypatch.setattr(sys, "dont_write_bytecode", True), monkeypatch.syspath_prepend(tmp_path)
    Path("nets").mkdir(), Path("blocks").mkdir(), Path("elsewhere").mkdir()
    Path("nets/mine.py").write_text(NET), Path("blocks/scale.py").write_text("FACTOR = 1")
    Path("nets/private.py").write_text("KEY = 1")
    settings = {"model": name.format(tmp_path), "train.steps": 2, "eval.every": 0, "run_dir": tmp_path / "run"}
    expected = imgflow.load(imgflow.train("points", settings), trust_code=True).sample(4, 2)
    for module in ("nets", "nets.mine", "blocks", "blocks.scale"):
        sys.modules.pop(module, None)
    Path("blocks/scale.py").write_text("FACTOR = 1000")
    with pytest.raises(UserError, match="the code of model"):
        imgflow.train("points", settings | {"train.steps": 4})
    for module in ("nets", "nets.mine", "blocks", "blocks.scale"):
        sys.modules.pop(module, None)
    Path("nets/mine.py").write_text("raise SystemExit")
    model = shutil.copytree("run/last", tmp_path / "elsewhere/model")
    os.chdir("elsewhere")
    assert torch.equal(imgflow.load(model, trust_code=True).sample(4, 2), expected)
    assert sorted(file.name for file in model.glob("code/**/*.*")) == ["mine.py", "scale.py"]
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in model.rglob("*") if file.is_file())
    with pytest.raises(UserError, match="trust_code=true"):
        imgflow.load(model)


def test_a_network_of_ones_own_is_fine_tuned_under_any_path():
    Path("nets").mkdir(), Path("nets/mine.py").write_text(NET.replace("from blocks.scale import FACTOR", "FACTOR = 1"))
    settings = {"model": "nets/mine.py:Net", "train.steps": 2, "eval.every": 0}
    origin = imgflow.train("points", settings)
    tuned = imgflow.train("points", settings | {"init_from": origin, "optimizer.lr": 0})
    assert_same(weights(tuned.path / "last"), weights(origin.path / "last"))


def test_a_model_without_a_copy_of_its_code_refuses_an_edited_file():
    Path("mine.py").write_text(code := NET.replace("from blocks.scale import FACTOR", "FACTOR = 1"))
    run = imgflow.train("points", {"model": "mine.py:Net", "train.steps": 2, "eval.every": 0})
    shutil.rmtree(run.path / "last/code")
    card = run.path / "last/imgflow.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"run": None}))
    assert imgflow.load(run, trust_code=True).sample(1).shape == (1, 2)
    Path("mine.py").write_text(code.replace("= 1", "= 2"))
    with pytest.raises(UserError, match="has changed since"):
        imgflow.load(run, trust_code=True)
