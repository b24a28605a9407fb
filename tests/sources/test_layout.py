"""Which files train, which are held out, and which are named as ignored."""

import re
from pathlib import Path

import pytest

from imgflow import UserError
from imgflow.images.data import sources
from imgflow.sources.layout import read_layout, summarise
from imgflow.sources.names import find_source, local_files
from imgflow.sources.settings import Reading
from imgflow.text import corpus


def make(entries):
    """An entry that ends in a slash is a folder of ten pictures."""
    for entry in entries.split():
        for name in [f"{entry}{i}.png" for i in range(10)] if entry.endswith("/") else [entry]:
            Path("d", name).parent.mkdir(parents=True, exist_ok=True)
            Path("d", name).touch()


def read(entries, **options):
    """The entries of each split, and last the ignored ones."""
    make(entries)
    formats = corpus.FORMATS if re.search(r"\.(csv|tsv|json)", entries) else sources.FORMATS
    layout = read_layout(find_source("d", options.get("subset"), ""), formats, Reading(**options))
    parts = [*layout.splits.values(), layout.others]
    assert sorted(name for part in parts for name in part) == find_source("d", None, "").files
    found = [sorted({re.sub(r"\d\.png$", "", name) for name in part}) for part in parts]
    return " | ".join(map(" ".join, found)).strip()


# Training | validation | ignored. Tables have a test split before the ignored ones, if there is one.
CLEAR = [
    "train/ | val/ | preview.png test/",
    "train/ | dev/ |",
    "Training/ | EVAL/ |",
    "train/ | test/ |",
    "train/ | val/ | dev/",
    "a/b/train/ | a/b/valid/ | a/cover.png",
    "cats/train/ dogs/train/ | cats/val/ dogs/val/ | cats/test/",
    "car/train/ train/train/ | car/val/ train/val/ |",
    "train/car/ train/train/ | val/car/ val/train/ |",
    "train2017/ | val2017/ |",
    "training_set/ | testSet/ |",
    "DIV2K_train_HR/ | DIV2K_valid_HR/ |",
    "trainA/ trainB/ | testA/ testB/ |",
    "train/cats/ train/dogs/ | cover.png",
    "beaker/ bullet_train/ test_tube/ |",
    "car/ test_tube/ train/ |",
    "contest/ pretrain/ |",
    "test/cats/ test/dogs/ |",
    "cats/ | cats.zip",
    "train.parquet | more.parquet preview.png",
    "train.parquet | val/ |",
    "a.parquet b.parquet |",
    "data/train-00000-of-00002-0123456789abcdef.parquet data/train-00001-of-00002-fedcba9876543210.parquet | "
    "data/validation-00000-of-00001-00ff00ff00ff00ff.parquet | data/test-00000-of-00001.parquet",
    "train.csv | dev.tsv | test.jsonl.gz | README.md dataset_info.json more.csv",
    "qqp_train.csv | qqp_dev.csv |",
    "train.csv | pretrain.csv",
    "train.csv | val.csv | test_tube.csv",
    "part1.csv part2.csv |",
]


@pytest.mark.parametrize("expected", CLEAR)
def test_a_clear_layout(expected):
    assert read(expected.replace("|", "")) == expected


# Each with the settings that the refusal offers, and what these give.
UNCLEAR = {
    "extra/ train/ val/": {"splits=names": "train/ | val/ | extra/", "splits=none": "extra/ train/ val/ |"},
    "cats/ dogs/ test/": {"splits=names": "cats/ dogs/ | test/ |", "splits=none": "cats/ dogs/ test/ |"},
    "train/ val_final/": {"splits=names": "train/ | val_final/ |", "splits=none": "train/ val_final/ |"},
    "test/ val/": {"splits=none": "test/ val/ |"},
    "test_tube.csv train.csv": {"splits=names": "train.csv | test_tube.csv |"},
    "cats/ more.parquet": {"format=pictures": "cats/ | more.parquet", "format=parquet": "more.parquet | cats/"},
    "train.csv train.jsonl": {"format=csv": "train.csv | train.jsonl"},
    "de/dev.csv de/train.csv en/dev.csv en/train.csv": {
        "subset=de": "de/train.csv | de/dev.csv | en/dev.csv en/train.csv",
        "subset=all": "de/train.csv en/train.csv | de/dev.csv en/dev.csv |",
    },
    "de_dev.csv de_train.csv en_train.csv": {"subset=de": "de_train.csv | de_dev.csv | en_train.csv"},
    "de.jsonl en.jsonl": {"subset=de": "de.jsonl | en.jsonl"},
    "a/0.parquet b/0.parquet": {"subset=a": "a/0.parquet | b/0.parquet"},
    "128/train.parquet 64/train.parquet": {"subset=128": "128/train.parquet | 64/train.parquet"},
}


@pytest.mark.parametrize("entries", UNCLEAR)
def test_two_readings_are_refused_with_the_settings_that_pick_one(entries):
    with pytest.raises(UserError) as refusal:
        read(entries)
    for setting, expected in UNCLEAR[entries].items():
        assert f"data.{setting}" in str(refusal.value)
        assert read(entries, **dict([setting.split("=")])) == expected


def test_a_mistyped_subset():
    with pytest.raises(UserError, match="Did you mean english"):
        read("english/train.csv french/train.csv", subset="englsh")


def test_a_folder_that_is_linked_twice_is_named():
    make("train/")
    Path("d/val").symlink_to("train")
    assert read("train/") == "train/ | val/"


def test_many_ignored_files_are_named_by_their_folder():
    assert summarise(["a.txt", *(f"x/test/{i}.png" for i in range(1200))]) == "a.txt, 1,200 in x/test/"


def test_the_local_files_of_a_name():
    make("a/b.csv .hidden")
    assert list(local_files("d")) == list(local_files("d/a/b.csv")) == [Path("d/a/b.csv")]
    assert not [file for name in ("digits", "owner/repo", "x" * 5000) for file in local_files(name)]
