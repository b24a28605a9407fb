import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from kit import assert_same, state, train
from PIL import Image
from scipy.stats import multivariate_normal

import imgflow
from imgflow.points.columns import Columns
from imgflow.points.output import write_table
from imgflow.points.rows import held_out_mask, load_rows
from imgflow.points.scores import Reference, score_rows
from imgflow.points.settings import PointData
from imgflow.sources.numbers import read_numbers

HEADER = 'mass (kg),"cost, $ or $_",count,rig'
COVARIANCE = np.array([[1, 0.8], [0.8, 1]])
LEARNS = {"train__steps": 400, "train__batch_size": 128, "coupling": "independent", "eval__every": 0}


def write(name, header, values):
    Path(name).parent.mkdir(exist_ok=True)
    np.savetxt(name, values, "%.17g", ",", header=header, comments="")
    return name


def lab(n=200, seed=0):
    rng = np.random.default_rng(seed)
    real = rng.multivariate_normal([0, 0], COVARIANCE, n) * [1e-3, 1e5] + [5, 0]
    return np.column_stack([real, rng.random(n) < 0.2, np.full(n, 7.5)])


def test_samples_come_back_in_the_tables_units_types_and_header(cli):
    run = train("points", data__source=write("lab.csv", HEADER, lab(4000)), **LEARNS)
    for suffix in ("csv", "parquet", "npy"):
        cli("sample", run, "n=4000", "steps=40", f"out=a.{suffix}")
    header, first = Path("a.csv").read_text().splitlines()[:2]
    x = read_numbers(Path("a.csv")).values
    assert header == HEADER and first.split(",")[2] in "01" and str(pq.read_schema("a.parquet").types[2]) == "int64"
    assert np.array_equal(x, np.load("a.npy")) and np.array_equal(x, read_numbers(Path("a.parquet")).values)
    assert np.array_equal(x, imgflow.load(run).sample(4000, 40))
    assert np.cov(((x[:, :2] - [5, 0]) / [1e-3, 1e5]).T) == pytest.approx(COVARIANCE, abs=0.2)
    assert set(x[:, 2]) == {0, 1} and x[:, 2].mean() == pytest.approx(0.2, abs=0.05) and set(x[:, 3]) == {7.5}


def test_the_likelihood_is_in_the_tables_units(cli):
    run = train("points", data__source=write("lab.csv", "a,b", lab(4000)[:, :2]), **LEARNS)
    unseen, units = lab(300, seed=1)[:, :2], np.array([1e-3, 1e5])
    truth = multivariate_normal([0, 0], COVARIANCE).logpdf((unseen - [5, 0]) / units) - np.log(units).sum()
    log_prob = imgflow.load(run).log_prob(unseen).numpy()
    assert np.abs(log_prob - truth).mean() < 0.15
    scores = json.loads(cli("eval", run, "metrics=nll", f"reference={write('b.csv', 'b,a', unseen[:, ::-1])}").out)
    assert scores["nll"] == pytest.approx(-log_prob.mean() / 2, abs=1e-4)
    assert scores["nll_gaussian"] == pytest.approx(-truth.mean() / 2, abs=0.02)


def test_a_likelihood_needs_gaussian_noise_and_a_field_that_holds_at_the_data(cli):
    for settings, words in (({"data__source": "moons"}, "Gaussian noise"), ({"parametrization": "x0"}, "far off")):
        assert words in cli("eval", train("points", eval__every=0, **settings), "metrics=nll", status=2).err


def test_a_table_may_move_but_not_change(cli):
    settings = {"optimizer__decay": 0, "eval__every": 0, "run_dir": "run"}
    whole = train("points", data__source=write("a.csv", HEADER, lab()), **settings | {"run_dir": "other"})
    train("points", data__source="a.csv", train__steps=2, **settings)
    Path("a.csv").rename("b.csv")
    assert "reference=" in cli("eval", "run", status=2).err
    assert_same(state(train("points", data__source="b.csv", **settings)), state(whole))
    write("b.csv", HEADER, lab(seed=1))
    assert "has changed" in cli("eval", "run", status=2).err


def test_the_commands(cli):
    write("data/train.csv", HEADER, lab()), write("data/val.csv", HEADER, lab(50, seed=1))
    assert "200 rows" in cli("prepare", "recipe=points", "data.source=data", "out=preview.png").out
    run = train("points", data__source="data")
    cli("sample", run, "n=100", "out=a.csv")
    own, named, saved = (
        json.loads(cli("eval", *w).out)
        for w in ((run, "n=100"), (run, "n=100", "reference=data/val.csv"), ("a.csv", "reference=data"))
    )
    assert own["w1_floor"] > 0 and own["protocol"] != named["protocol"] == saved["protocol"]
    assert (named["energy"], named["w1"]) == pytest.approx((saved["energy"], saved["w1"]))
    shutil.copytree(Path(run, "best"), "alone")
    assert repr(lab()[0, 0].item())[:12] not in Path("alone/imgflow.json").read_text()
    cli("sample", run, "n=50", "out=over.png"), cli("sample", "alone", "n=50", "out=alone.png")
    grey = [(np.asarray(Image.open(name).convert("RGB")) == 166).all(2).sum() for name in ("over.png", "alone.png")]
    assert grey[0] > 10 * grey[1]
    assert "is read as" in cli("sample", run, "out=data/train.csv", status=2).err


def test_a_name_that_a_spreadsheet_would_run_stays_text():
    names = ["=1+1", "-log p", "+cmd|x!y"]
    write_table(Path("a.csv"), Columns.of(names, lab()[:, :3]), lab()[:, :3])
    assert (
        Path("a.csv").read_text().startswith("'=1+1,-log p,'+cmd|x!y\n") and read_numbers(Path("a.csv")).names == names
    )


def test_one_column_of_an_array(cli):
    np.save("die.npy", np.random.default_rng(0).integers(1, 7, 300))
    cli("sample", train("points", data__source="die.npy"), "n=200", "out=a.npy")
    assert np.load("a.npy").dtype == np.int64 and set(np.load("a.npy")[:, 0]) == set(range(1, 7))
    assert json.loads(cli("eval", "a.npy", "reference=die.npy").out)["w1"] < 1


def test_a_column_of_text_is_left_out_only_on_request(cli):
    Path("t.csv").write_text("a,name,b\n" + "".join(f"{i / 7},n{i},{i % 5}\n" for i in range(30)))
    assert "data.columns=[a,b]" in cli("train", "recipe=points", "data.source=t.csv", status=2).err
    rows = load_rows(PointData("t.csv", columns=("b", "a")), ["a"])
    assert (rows.names, rows.notes, rows.train[:, 0].max()) == (["b"], ["not read: name"], 4)


def test_copies_are_held_out_together_and_chance_repeats_are_not():
    rng = np.random.default_rng(0)
    mask = held_out_mask(np.repeat(rng.normal(size=(50, 2)), 10, 0)).reshape(50, 10)
    assert mask.sum() == 50 and (mask.all(1) == mask.any(1)).all()
    dice = rng.integers(1, 4, (600, 2)).astype(float)
    assert len(np.unique(dice[~held_out_mask(dice)], axis=0)) == 9


def test_energy_tells_the_truth_from_trivial_answers_in_many_dimensions():
    rng = np.random.default_rng(0)
    real, fresh = rng.normal(size=(2, 600, 40)) * 0.3 + rng.choice([-1, 1], (2, 600, 1))
    scores, mean = (score_rows(x, Reference(real, 40), 0, ["energy"]) for x in (fresh, 0 * fresh))
    assert 5 * abs(scores["energy"]) < scores["energy_gaussian"] < mean["energy"]
