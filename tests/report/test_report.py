import csv
import re
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest
from kit import tiny, train, write_pictures

import imgflow


def report(cli, *runs):
    cli("report", *runs, "out=r.html")
    return Path("r.html").read_text(), list(csv.DictReader(Path("r.csv").read_text().splitlines()))


def test_the_table_has_mean_spread_and_change_against_the_baseline(cli):
    groups = [
        [train("points", seed=seed, coupling=c, train__log_every=1) for seed in range(3)] for c in ("ot", "independent")
    ]
    base, other = ([run.result["scores"][0]["w1"] for run in group] for group in groups)
    page, rows = report(cli, *groups[0], *groups[1])
    assert [(row["setting"], row["seeds"]) for row in rows] == [("coupling=ot", "3"), ("coupling=independent", "3")]
    found = [float(rows[1][name]) for name in ("w1", "w1_std", "w1_change_percent")]
    assert found == pytest.approx([fmean(other), stdev(other), 100 * (fmean(other) / fmean(base) - 1)])
    assert re.findall(r'src="(.{15})', page) == ["data:image/png;"] * 3 and "http:" not in page and "https:" not in page


def test_scores_of_different_protocols_are_never_compared(cli):
    page, rows = report(cli, train("points"), train("points", eval__n=40))
    assert page.count("Protocol ") == 2 and rows[0]["protocol"] != rows[1]["protocol"]
    assert [row["w1_change_percent"] for row in rows] == ["", ""]


def test_an_unfinished_run_is_counted_and_not_scored(cli):
    _, (row,) = report(cli, train("points"), train("points", seed=1, eval__n=32, train__max_minutes=1e-9))
    assert (row["seeds"], row["unfinished"]) == ("1", "1")


def test_names_and_sentences_stay_text(cli):
    run = train(data__source=write_pictures("=1+<b>x", 4), run_dir="<script>run")
    (run.path / "samples/step-000000004.txt").write_text("<img onerror=x>")
    page, (row,) = report(cli, run)
    assert not any(markup in page for markup in ("<b>", "<script>", "<img onerror")) and "&lt;img onerror" in page
    assert row["data"] == "'=1+<b>x"


def test_a_copied_run_is_one_seed_and_no_path_of_this_machine_is_shown(cli, tmp_path):
    for name, first in (("a", 0), ("b", 20)):
        origin = train(run_dir=f"{name}/origin", eval__every=0)
        settings = {key: value for key, value in tiny().items() if not key.startswith("model.")}
        pictures = write_pictures(f"{name}/pictures", 4, first=first)
        imgflow.train("digits", settings | {"data.source": pictures, "init_from": origin, "run_dir": f"runs/{name}"})
    shutil.copytree("runs/a", "runs/a_backup")
    page, rows = report(cli, "runs")
    assert [row["seeds"] for row in rows] == ["1", "1"] and rows[0]["setting"] != rows[1]["setting"]
    assert str(tmp_path) not in page + str(rows)


def test_a_folder_without_runs_is_refused(cli):
    assert "not a run" in cli("report", write_pictures("f", 1), "out=r.html", status=2).err
