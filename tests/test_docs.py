"""The docs' Python and commands run, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import assert_same, free_port, picture, tiny, train, weights, words, write_ddpm, write_pictures

import imgflow
from imgflow.api.tasks import resolve
from imgflow.config.combinations import check
from imgflow.config.recipes import parse_arguments
from imgflow.study.plan import plan_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [code for kind, code in found if kind == language]


@pytest.fixture
def own_code(monkeypatch, tmp_path):
    Path("mine.py").write_text(blocks("docs/extending.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


def test_the_python_of_the_training_page(monkeypatch):
    real, names = imgflow.train, {}
    monkeypatch.setattr(imgflow, "train", lambda recipe, settings: real(recipe, settings | tiny()))
    for code in blocks("docs/training.md", "python"):
        exec(code, names)
    assert names["images"].shape == (16, 1, 8, 8) and names["x"].isfinite().all()


def test_the_loop_of_the_extending_page(own_code):
    exec(blocks("docs/extending.md", "python")[1], names := {})
    assert names["samples"].shape == (16, 2)


def test_the_yaml_examples():
    write_pictures("my_pictures", 1)
    Path("recipe.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    Path("study.yaml").write_text(blocks("docs/studies.md", "yaml")[0])
    assert resolve("recipe.yaml", {}).optimizer.options["lr"] == 2e-3
    assert len(plan_study("study.yaml", {}).members) == 12


def shrunk(command, text_settings):
    """The command with a tiny network, local data and two steps."""
    name, line = command[0], " ".join(command)
    if name == "eval" and "pairs" in command[1]:
        return command
    if name in ("eval", "sample", "tune"):
        changes = {"eval": ["n=8", "features=pixels"], "sample": [], "tune": ["n=2"]}[name]
        local = [word.replace("=cifar10", "=my_pictures").replace("fd_dinov2", "fd_pixels") for word in command]
        return local + changes
    if name == "report":
        return command
    if "text" in line:
        settings = text_settings | {"eval.n": 4, "eval.final_multiple": 1}
    elif re.search("points|table|one_step seed", line):
        settings = tiny("points")
    else:
        settings = tiny(data__size=8, eval__features="pixels", data__crop="center", eval__final_multiple=1)
        settings |= {"data.source": "digits"} if "my_pictures" not in line else {}
        settings |= {"model.attention": []}
        if "init_from" in line:
            settings = {key: value for key, value in settings.items() if not key.startswith("model.")}
    if name == "study" or "--multirun" in command:
        settings |= {"seed": 0, "workers": 1} | ({"data.source": "s_curve"} if "model.width" in settings else {})
        settings |= {"data.source": text_settings["data.source"]} if "text" in line else {}
    return command + words(settings | {"train.steps": 2})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_run(page, own_code, cli, text_settings):
    commands = re.findall(r"^(?:accelerate .* -m )?imgflow (.*)", "".join(blocks(page, "")), re.MULTILINE)
    write_pictures("my_pictures", 12, (8, 8))
    write_ddpm("google/ddpm-cifar10-32")
    np.savez("samples.npz", np.stack([picture(i, (8, 8)) for i in range(8)]))
    Path("sentences.txt").write_text("ba ce\n")
    for name in ("mine", "baseline", "new"):
        if f"runs/{name}" in str(commands) and f"run_dir=runs/{name}" not in str(commands):
            train(run_dir=f"runs/{name}")
    for command in commands:
        if command.startswith("train") and "--multirun" not in command:
            check(resolve(None, parse_arguments(shlex.split(command, comments=True)[1:])))
        cli(*shrunk(shlex.split(command, comments=True), text_settings))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_exist(page):
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
        assert not heading or f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text("utf-8").lower()


def test_the_slurm_script_requeues_until_two_machines_have_finished():
    """Each node is a launcher on loopback."""
    settings = tiny("points", train__steps=2, optimizer="adamw")
    script = blocks("docs/scaling.md", "bash")[0].replace("29500", str(free_port()))
    script = script.replace("recipe=cifar10", shlex.join(["recipe=points", *words(settings)]))
    slurm = """
        srun() { SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!; }
        scontrol() { if [ "$1" = requeue ]; then echo requeued; else echo 127.0.0.1; fi; }
    """
    environment = os.environ | {"SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_ID": "1"}
    environment |= {"SLURM_JOB_NODELIST": "here", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for requeues in (True, False):
        job = slurm + script.replace("train.max_minutes=210", "train.max_minutes=1e-9")
        done = subprocess.run(["bash", "-c", job], env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0 and "2 x cpu" in done.stderr, done.stderr[-3000:]
        assert ("requeued" in done.stdout) == requeues
    assert_same(weights("runs/long/last"), weights(imgflow.train("points", settings).path / "last"), 1e-3)
