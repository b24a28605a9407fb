"""From a `MODEL` argument to a model."""

import os
from pathlib import Path
from typing import Any

import torch

from imgflow.api.tasks import TASKS, spec_of
from imgflow.errors import UserError
from imgflow.models.card import CARD, PIPELINE, Card, model_in
from imgflow.models.trained import Trained
from imgflow.runs.run import Run
from imgflow.runtime.hub import download, is_hub_id


def is_model(name: str) -> bool:
    """As opposed to samples on disk."""
    path = Path(name).expanduser()
    if not path.exists():
        return is_hub_id(name)
    return bool(model_in(path)) or (path / PIPELINE).is_file() or Run(path).exists


def load(name: str, device: torch.device, trust_code: bool = False) -> Trained:
    path, repo = Path(name).expanduser(), None
    if not path.exists():
        if not is_hub_id(name):
            raise UserError(f"{name} does not exist. Give a run folder, a model folder or a Hugging Face id.")
        path, repo = download(name, ["*.json"]), name
        if (path / CARD).exists():
            download(name, ["*.safetensors", *(["code/*"] if trust_code else [])])
    if folder := model_in(path):
        card = Card.read(folder)
        if card.own_classes and not trust_code:
            raise UserError(
                f"{name} was trained with {' and '.join(card.own_classes)}, and opening it runs that code. "
                "If you trust it, add trust_code=true."
            )
        model: Trained = spec_of(card.task).model(card, device, folder)
        return model
    if (path / PIPELINE).is_file():
        model = next(filter(None, (spec_of(task).open_pipeline for task in TASKS)))(path, repo, device)
        return model
    if Run(path).exists:
        raise UserError(f"{name} has saved no model yet. Let it train until its first checkpoint.")
    raise UserError(f"{name} is not a run or a model: it has no {CARD}. To score samples, add reference=.")


def run_settings(name: str) -> dict[str, Any]:
    """Those of the run that a model is, or lies in."""
    if not os.path.exists(name := os.path.expanduser(name)):  # noqa: PTH110, PTH111 (they take text that is no path)
        return {}
    folders = [folder for path in (Path(name).resolve(), Path(name).absolute()) for folder in (path, path.parent)]
    return next((Run(folder).settings for folder in folders if Run(folder).exists), {})
