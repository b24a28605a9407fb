"""`imgflow.json`: all that a model folder says of itself, beside its weights."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Self

import torch
from typing_extensions import TypeVar

from imgflow.config.choices import is_import_path
from imgflow.config.recipes import nest
from imgflow.config.resolve import FREE_KEYS, Config
from imgflow.errors import UserError
from imgflow.flow import PARAMETRIZATIONS, Parametrization
from imgflow.runtime.files import read_json, whole_folder, write_json

FORMAT = 2
CARD = "imgflow.json"
T = TypeVar("T")
Info = TypeVar("Info", default=object, covariant=True)


@dataclass(frozen=True)
class Card(Generic[Info]):
    task: str
    network: dict[str, Any]  # the `model` settings
    parametrization: str
    min_step: float | None
    sampling: dict[str, Any]
    data: Info  # the task's own description of its data
    condition: dict[str, Any] = field(default_factory=lambda: {"name": "none"})
    training: dict[str, Any] = field(default_factory=dict)  # the settings, without local paths. No network reads them
    step: int = 0
    ema_multiple: float = 1.0  # of `ema.half_life`, in these weights
    scores: dict[str, Any] = field(default_factory=dict)
    ddpm: dict[str, Any] | None = None  # the arguments of `Ddpm`
    fitted: dict[str, Any] | None = None  # a solver from `imgflow tune`

    @staticmethod
    def of(config: Config, data: T, origin: "Card | None") -> "Card[T]":
        """Of a model that is about to train, from scratch or from `origin`."""
        public = {
            key: Path(value).name if key in config.schema.path_keys and value and Path(value).is_absolute() else value
            for key, value in config.settings.items()
            if key not in FREE_KEYS
        }
        chosen = nest(public)
        public |= {key: Path(value).name for key, value in public.items() if key.endswith(".name")}
        return Card(
            task=config.general.task,
            network=chosen["model"],
            parametrization=config.general.parametrization,
            min_step=config.objective.build().min_step,
            sampling=asdict(config.sample)
            | {"precision": sampling_precision(config.sample.precision, config.train.precision)},
            data=data,
            condition=chosen["condition"],
            training={"recipe": config.recipe, **public},
            ddpm=origin.ddpm if origin else None,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_json(folder / CARD)
        require_known_format(values, folder)
        try:
            if values.pop("format") == 1:
                values["data"]["augmented"] = values["training"].get("data.augment") == "edm"
            return cls(**values)
        except (TypeError, KeyError) as error:
            raise UserError(f"{folder / CARD} is damaged ({error}). Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        write_json(folder / CARD, {"format": FORMAT, **asdict(self)})

    @property
    def own_classes(self) -> list[str]:
        return [part["name"] for part in (self.network, self.condition) if is_import_path(part["name"])]

    def build_parametrization(self) -> Parametrization:
        options = self.ddpm | {"log_sigmas": torch.tensor(self.ddpm["log_sigmas"])} if self.ddpm else {}
        return PARAMETRIZATIONS[self.parametrization](**options)


def sampling_precision(asked: str, trained: str) -> str:
    """A model that was told to train in full precision samples in it."""
    return trained if asked == "auto" and trained in ("fp32", "tf32") else asked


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
