"""No command writes over what it or its model read, or over a run's own files."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import picture, tiny, train, words, write_pictures

import imgflow

STUDY = "about: x\nrecipe: points\nsettings: {train.steps: 2, eval.n: 32}\n"


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        np.savez("faces.npz", np.stack([picture(i, (8, 8)) for i in range(12)]))
        shutil.copy("faces.npz", "samples.npz")
        write_pictures("photos", 4, (8, 8)), picture(9, (8, 8)).save("outside.png")
        Path("photos/linked.png").symlink_to("../outside.png")
        Path("soft.npz").symlink_to("faces.npz"), os.link("faces.npz", "hard.npz")
        train(run_dir="run", data__source="faces.npz"), train(run_dir="other", data__source="photos")
        Path("alias").symlink_to("run"), shutil.copytree("run/best", "model")
    return root


@pytest.mark.parametrize(
    "command",
    [
        "sample run out=faces.npz",
        "sample run/best out=soft.npz",
        "sample run out=hard.npz",
        "sample model out=faces.npz",
        "sample other out=photos/000.png",
        "sample other out=outside.png",
        "sample other out=photos/more",
        "sample run out=run/samples/step-000000004.png",
        "sample run out=other/best/new.png",
        "sample run out=alias/checkpoints/new",
        "eval run out=run/result.json",
        "eval run out=other/config.yaml",
        "eval model out=model/imgflow.json reference=samples.npz",
        "eval run reference=samples.npz out=samples.npz",
        "eval samples.npz reference=faces.npz features=pixels out=samples.npz",
        "eval samples.npz reference=photos metrics=copied nearest=photos/001.png",
        "eval run metrics=copied nearest=same.png out=same.png",
        "eval run save_reference=faces.npz",
        "tune run steps=2 out=run/last/tuned",
        "prepare data.source=photos out=photos/002.png",
        "prepare data.source=photos out=outside.jpg",
        "report run out=run/samples/report.html",
        "train run_dir=run/checkpoints/inner",
    ],
)
def test_it_is_refused_and_nothing_changes(prepared, monkeypatch, cli, command):
    monkeypatch.chdir(prepared)
    before = contents()
    assert re.search(
        "write over|belongs to|lies in the data|must end in|same file", cli(*command.split(), status=2).err
    )
    assert contents() == before


def test_an_earlier_output_is_replaced_also_inside_a_run(cli):
    run = train(eval__every=0)
    for seed in (0, 1):
        cli("sample", run, "n=2", f"seed={seed}", f"out={run}/mine.npz")
    assert np.array_equal(np.load(run.path / "mine.npz")["arr_0"][..., 0], imgflow.load(run).sample(2, seed=1)[:, 0])


def test_a_side_file_goes_only_where_an_earlier_report_was(cli):
    run = train("points")
    Path("mine.csv").write_text("source,target\n")
    assert "left alone" in cli("report", run, "out=mine.html").err
    assert Path("mine.csv").read_text() == "source,target\n" and Path("mine.html").exists()
    cli("report", run, "out=ours.html"), cli("report", run, train("points", seed=1, eval__n=40), "out=ours.html")
    assert len(Path("ours.csv").read_text().splitlines()) == 3


def test_a_study_leaves_the_users_files_in_its_folder(cli):
    Path("s.yaml").write_text(STUDY), Path("mine").mkdir(), Path("taken").mkdir()
    for name in ("mine/report.csv", "mine/report.html", "taken/study.json"):
        Path(name).write_text('{"format": 1}')
    cli("study", "s.yaml", "workers=1", "out=mine"), cli("study", "s.yaml", "workers=1", "out=taken", status=2)
    assert {Path(name).read_text() for name in ("mine/report.csv", "mine/report.html", "taken/study.json")} == {
        '{"format": 1}'
    }


def test_tune_fills_the_empty_folder_that_it_is_started_in(cli, monkeypatch):
    run = train("points").path.resolve()
    Path("empty").mkdir(), monkeypatch.chdir("empty")
    cli("tune", run, "steps=2", "out=.")
    assert imgflow.load(".").sampling().solver == "fitted"


def suggested(message):
    return shlex.split(re.findall(r"imgflow ((?:sample|train|report) .*)$", message, re.MULTILINE)[-1])


def test_the_next_command_runs_as_printed(cli, text_settings):
    Path("mine.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self, shape): super().__init__(2, 2)\n"
        "    def forward(self, x, t, d): return super().forward(x)\n"
    )
    for recipe, settings in (
        ("digits", tiny(run_dir="my run")),
        ("points", {"model": "mine.py:Net", "train.steps": 2, "eval.n": 8, "run_dir": "-own"}),
        ("text_small", text_settings),
    ):
        cli(*suggested(cli("train", f"recipe={recipe}", *words(settings)).err))
    cli(*suggested(cli("tune", "./-own", "trust_code=true", "steps=2", "out=tuned").err))


def test_the_way_on_from_lost_checkpoints_runs_as_printed(cli):
    run = train(run_dir="my run")
    shutil.rmtree(run.path / "checkpoints")
    cli(*suggested(cli("train", f"run_dir={run}", "train.steps=6", status=2).err))
    assert imgflow.load("my run-continued").card.step == 4


def test_eval_takes_a_key_as_training_spells_it(cli):
    run = train()
    assert cli("eval", run, "eval.features=pixels", "eval.n=6").out == cli("eval", run, "n=6").out


def test_a_grid_that_is_written_among_the_data_is_not_trained_on(cli):
    run = train(data__source=write_pictures("photos", 4), data__limit=None)
    for _ in range(2):
        cli("sample", run, "n=4", "out=photos/grid.png")
    assert "ignored: grid.png" in cli("train", f"run_dir={run}", "train.steps=5").err


def test_a_folder_that_only_shares_its_name_with_a_setting_is_no_input(cli):
    run = train(data__labels=True, eval__every=0)
    for out in ("images/a", "images/b", "7/a", "7/b"):
        cli("sample", run, "n=1", "label=7", f"out={out}")
        assert Path(out, "000000.png").exists()
