from pathlib import Path

import pytest

from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.config.combinations import check
from imgflow.config.recipes import names_in, parse_arguments, shipped, swept


def config(*words):
    return resolve(None, parse_arguments(words))


@pytest.mark.parametrize("recipe", names_in("recipe"))
def test_every_recipe_is_valid(recipe):
    check(resolve(recipe, {"data.source": "circle" if recipe.startswith("points") else "somewhere"}))


def test_a_typo_in_a_shipped_recipe_is_refused(monkeypatch):
    for typo in ("objective.windw", "objective.shortcut.shar", "model.widht", "train.stps"):
        monkeypatch.setattr("imgflow.config.resolve.shipped", lambda name, key=typo: shipped(name) | {key: 1})
        with pytest.raises(UserError, match=f"no key {typo}"):
            config("recipe=points", "model=torch.nn:Identity")


def test_an_option_written_for_a_choice_waits_for_it_and_reaches_no_stranger():
    Path("mine.py").write_text(
        "from dataclasses import dataclass\nimport torch\nfrom imgflow import flow\n"
        "class Net(torch.nn.Module):\n    def __init__(self, shape, width: int = 7): ...\n"
        "@dataclass(frozen=True)\nclass Other(flow.Objective):\n    share: float = 0.9\n"
        "class Child(flow.Shortcut): ...\n"
    )
    shares = [config("recipe=points", f"objective={name}") for name in ("shortcut", "mine.py:Child", "mine.py:Other")]
    assert [found.objective.options["share"] for found in shares] == [0.25, 0.25, 0.9]
    assert config("recipe=points", "model=mine.py:Net").model.options == {"width": 7}


def test_a_preset_beats_the_recipe_and_loses_to_the_user():
    chosen = config("recipe=cifar10", "objective=meanflow", "times.sigma=2")
    assert (chosen.times.options["mean"], chosen.times.options["sigma"]) == (-0.6, 2)
    assert chosen.model.options["time_scale"] == 4 != config("recipe=cifar10").model.options["time_scale"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recipe=cifar", "Did you mean cifar10?"),
        ("train.step=5", "Did you mean train.steps?"),
        ("trian.steps=5", "Did you mean train.steps?"),
        ("lr=5", "Did you mean optimizer.lr?"),
        ("train=5", "It is a section"),
        ("train.steps=many", "a whole number"),
        ("train.steps=2.5", "a whole number"),
        ("train.steps=true", "a whole number"),
        ("model.channels=[8,a]", "a list such as"),
        ("train.steps=0", "at least 1"),
        ("optimizer.lr=nan", "a number"),
        ("optimizer.betas=[0.9]", "two numbers"),
        ("objective=unroled", "Did you mean unrolled?"),
        ("objective.window=3", "no key objective.window for objective=flow"),
        ("parametrization=eps", "Choose from"),
        ("recipe=images", "data.source= is missing"),
        ("steps", "key=value"),
        ("objective=consistency objective.window=1", "window of 2 or more"),
        ("objective=unrolled objective.window=1 objective.straighten=1", "window of 2 or more"),
        ("objective=unrolled objective.window=6 schedule=curriculum schedule.start=5", "longer than the whole path"),
        ("objective=shortcut weighting=smooth", "0 at t = 1"),
        ("objective=meanflow parametrization=direct sample.solver=euler", "d = 0"),
        ("objective=meanflow train.gradient_checkpointing=true", "differentiates"),
        ("schedule=geometric", "no effect"),
        ("objective.variance=1 objective.variance_estimate=hutchinson", "independent Gaussian"),
        ("parametrization=direct sample.solver=heun", "sample.solver=euler"),
        ("sample.guidance=2", "data.labels"),
        ("recipe=qqp coupling=ot", "coupling=independent"),
        ("objective=nowhere.py:Loss", "can't be imported"),
        ("objective=pathlib.Path", "must be a subclass"),
    ],
)
def test_a_mistake_names_its_cause(words, message):
    with pytest.raises(UserError) as error:
        check(config(*words.split()))
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["1e3", "my photos (2026), [best]", "été=${HOME}", "???", "007", "true"])
def test_a_path_is_taken_as_typed(name):
    assert config(f"run_dir={name}").run_dir == Path(name)


@pytest.mark.parametrize("name", ["010", "1.50", "2026-01-02"])
def test_a_name_in_a_file_is_not_taken_for_a_number(name):
    Path("mine.yaml").write_text(f"recipe: points\nrun_dir: {name}")
    assert config("recipe=mine.yaml").run_dir == Path(name)


def test_the_default_folder_depends_on_what_shapes_the_result():
    base = config("optimizer.lr=1e-3").run_dir
    free = "train.steps=9", "train.max_minutes=1", "train.log_every=3", "train.micro_batch=2"
    assert config("optimizer.lr=0.001", *free).run_dir == base
    assert config("optimizer.lr=2e-3").run_dir != base != config("optimizer.lr=1e-3", "seed=1").run_dir


def test_a_new_choice_keeps_the_options_that_it_shares_and_drops_the_rest():
    chosen = config("recipe=cifar10", "model=unet_small", "times=uniform", "objective=shortcut")
    assert chosen.model.options["dropout"] == 0.3 and chosen.model.options["channels"] == (32, 64, 64)
    assert "mean" not in chosen.times.options
    assert (chosen.sample.solver, chosen.sample.steps) == ("euler", 1)


def test_naming_a_recipes_own_choice_changes_nothing():
    base = "recipe=text_small", "data.source=x"
    assert config(*base, "objective=shortcut", "model=bert_small").settings == config(*base).settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_file_of_the_users_own(encoding):
    text = "recipe: points\r\nobjective: unrolled\r\noptimizer: {lr: 1e-4}\r\ntrain.steps: 7\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    typed = config("recipe=points", "objective=unrolled", "optimizer.lr=1e-4", "train.steps=7", "seed=3")
    assert config("recipe=mine.yaml", "seed=3") == typed


def test_a_key_that_stands_twice_in_a_file_is_refused():
    Path("mine.yaml").write_text("recipe: points\ntrain: {steps: 1}\ntrain: {batch_size: 2}\n")
    with pytest.raises(UserError, match="train stands twice"):
        config("recipe=mine.yaml")


def test_sweeps_follow_hydras_grammar():
    assert [swept(text) for text in ("a,b", "range(3)", "[1,2]", "my file")] == [
        ["a", "b"],
        ["0", "1", "2"],
        ["[1,2]"],
        ["my file"],
    ]


def test_it_works_inside_a_hydra_application(tmp_path):
    from hydra import compose, initialize_config_dir

    (tmp_path / "app.yaml").write_text("answer: 42")
    shipped.cache_clear()
    with initialize_config_dir(str(tmp_path), version_base=None):
        assert config("recipe=points").general.task == "points"
        assert compose("app").answer == 42
