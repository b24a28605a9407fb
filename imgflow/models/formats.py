"""What format 1 saved, read as the current format. Nothing on disk is changed until a run goes on."""

from typing import Any

from imgflow.config.recipes import Settings
from imgflow.runtime.hub import is_hub_id

RENAMED_SOURCES = {"cifar10": "cifar10_torchvision"}  # the Hub's copy has another order


def with_precision(sampling: dict[str, Any], trained: str) -> dict[str, Any]:
    """A model that was told to train in full precision samples in it."""
    inherits = sampling.get("precision", "auto") == "auto" and trained in ("fp32", "tf32")
    return sampling | {"precision": trained} if inherits else sampling


def upgraded_card(card: dict[str, Any]) -> dict[str, Any]:
    trained, data = card["training"], card["data"]
    card["sampling"] = with_precision(card["sampling"], trained.get("train.precision"))
    if "shape" in data:
        data["augmented"] = trained.get("data.augment") == "edm"
        data["source"] = RENAMED_SOURCES.get(data.get("source"), data.get("source"))
    if card["parametrization"] == "direct" and trained["schedule.name"] != "geometric":
        card["step_sizes"] = [1 / trained["schedule.steps"]]
        card["sampling"] |= {"steps": trained["schedule.steps"], "grid": "uniform"}
    card["training"] = trained and upgraded_settings(trained, data.get("levels"))
    return card


def upgraded_settings(settings: Settings, levels: list[float] | None) -> Settings:
    """With the values that read a run's data, and hold out its rows, as format 1 did."""
    source = str(settings["data.source"])
    if settings["task"] == "text":
        subset = {} if is_hub_id(source) else {"data.subset": "all"}
        return settings | subset | {"data.group_duplicates": False, "data.max_unknown": 1.0}
    if settings["task"] == "images":
        reading: Settings = {"data.source": RENAMED_SOURCES.get(source, source), "data.range": levels}
        reading |= {"data.group_duplicates": False, "data.format": "pictures", "data.label_column": "folder"}
        return settings | reading | ({"data.splits": "none"} if source.lower().endswith(".npz") else {})
    return settings
