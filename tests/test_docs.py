"""The docs' Python runs, their settings are valid, and their links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from kit import tiny, write_pictures

import imgflow
from imgflow.config.combinations import check
from imgflow.config.recipes import parse_arguments
from imgflow.config.resolve import resolve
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
    train, names = imgflow.train, {}
    monkeypatch.setattr(imgflow, "train", lambda recipe, settings: train(recipe, settings | tiny()))
    for code in blocks("docs/training.md", "python"):
        exec(code, names)
    assert names["images"].shape == (16, 1, 8, 8) and names["x"].isfinite().all()


def test_the_examples_of_the_extending_page(own_code, cli):
    exec(blocks("docs/extending.md", "python")[1], names := {})
    assert names["samples"].shape == (16, 2)
    for line in blocks("docs/extending.md", "")[0].splitlines():
        command = shlex.split(line)[1:]
        cli(*command, *(["train.steps=2", "eval.n=8"] if command[0] == "train" else []))
    assert Path("net.png").exists()


def test_the_yaml_examples():
    write_pictures("my_pictures", 1)
    Path("recipe.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    Path("study.yaml").write_text(blocks("docs/studies.md", "yaml")[0])
    assert resolve("recipe.yaml", {}).optimizer.options["lr"] == 2e-3
    assert len(plan_study("study.yaml", {}).members) == 12


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_training_commands_are_valid_and_links_exist(page, own_code):
    for command in re.findall(r"imgflow train (.*)", "".join(blocks(page, "")).replace("\\\n", "")):
        if "--multirun" not in command:
            check(resolve(None, parse_arguments(shlex.split(command, comments=True))))
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
        assert not heading or f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text("utf-8").lower()
