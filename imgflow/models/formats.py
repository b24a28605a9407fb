"""What format 1 saved, read as the current format. Nothing on disk is changed until a run goes on."""

from typing import Any

from imgflow.config.recipes import Settings


def with_precision(sampling: dict[str, Any], trained: str) -> dict[str, Any]:
    """A model that was told to train in full precision samples in it."""
    inherits = sampling.get("precision", "auto") == "auto" and trained in ("fp32", "tf32")
    return sampling | {"precision": trained} if inherits else sampling


def upgraded_card(card: dict[str, Any]) -> dict[str, Any]:
    trained, data = card["training"], card["data"]
    card["sampling"] = with_precision(card["sampling"], trained.get("train.precision"))
    if "shape" in data:
        data["augmented"] = trained.get("data.augment") == "edm"
    if card["parametrization"] == "direct" and trained["schedule.name"] != "geometric":
        card["step_sizes"] = [1 / trained["schedule.steps"]]
        card["sampling"] |= {"steps": trained["schedule.steps"], "grid": "uniform"}
    card["training"] = trained and upgraded_settings(trained, data.get("levels"))
    return card


def upgraded_settings(settings: Settings, levels: list[float] | None) -> Settings:
    """With the values that keep a run's data, and its held-out share, as they were."""
    return settings
