"""`imgflow.json`: all that a model folder says of itself, beside its weights."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from imgflow.config.choices import is_import_path
from imgflow.config.resolve import FREE_KEYS, PATH_KEYS, Config
from imgflow.errors import UserError
from imgflow.flow.ddpm import Ddpm
from imgflow.flow.parametrizations import PARAMETRIZATIONS, Parametrization
from imgflow.runtime.files import read_json, whole_folder, write_json

FORMAT = 1
CARD = "imgflow.json"


@dataclass
class Card:
    task: str
    network: dict[str, Any]  # the `model` settings
    parametrization: str
    min_step: float | None
    sampling: dict[str, Any]
    data: dict[str, Any]  # the task's own description of its data
    training: dict[str, Any] = field(default_factory=dict)  # the settings, without local paths
    step: int = 0
    ema_multiple: float = 1.0  # of `ema.half_life`, in these weights
    scores: dict[str, Any] = field(default_factory=dict)
    ddpm: dict[str, Any] | None = None  # its `log_sigmas` and `prediction`
    fitted: dict[str, Any] | None = None  # a solver from `imgflow tune`

    @classmethod
    def of(cls, config: Config, data: dict[str, Any], origin: "Card | None") -> Self:
        """Of a model that is about to train, from scratch or from `origin`."""
        public = {
            key: Path(value).name if key in PATH_KEYS and value and Path(value).is_absolute() else value
            for key, value in config.settings.items()
            if key not in FREE_KEYS
        }
        public |= {key: Path(value).name for key, value in public.items() if key.endswith(".name")}
        return cls(
            task=config.general.task,
            network={"name": config.model.name, **{name: public[f"model.{name}"] for name in config.model.options}},
            parametrization=config.general.parametrization,
            min_step=config.objective.build().min_step,
            sampling=asdict(config.sample),
            data=data,
            training={"recipe": config.recipe, **public},
            ddpm=origin.ddpm if origin else None,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_json(folder / CARD)
        require_known_format(values, folder)
        try:
            return cls(**{name: value for name, value in values.items() if name != "format"})
        except TypeError as error:
            raise UserError(f"{folder / CARD} is damaged ({error}). Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        write_json(folder / CARD, {"format": FORMAT, **asdict(self)})

    @property
    def names_code(self) -> bool:
        return is_import_path(self.network["name"])

    @property
    def network_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.network.items() if name != "name"}

    def build_parametrization(self) -> Parametrization:
        if self.ddpm:
            return Ddpm(**self.ddpm | {"log_sigmas": torch.tensor(self.ddpm["log_sigmas"])})
        return PARAMETRIZATIONS[self.parametrization]()


def require_known_format(values: Any, folder: Path) -> None:
    version = values.get("format") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{folder} has no format version, so imgflow did not write it.")
    if version > FORMAT:
        raise UserError(f"{folder} has format {version}, and this imgflow reads up to {FORMAT}. Upgrade imgflow.")


def model_in(folder: Path) -> Path | None:
    """The folder itself if it is a model, or a run's `best/`, or else its `last/`."""
    candidates = (folder, whole_folder(folder / "best"), whole_folder(folder / "last"))
    return next((candidate for candidate in candidates if (candidate / CARD).is_file()), None)
