"""`imgflow.json`: all that a model folder says of itself, beside its weights."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self

import torch
from typing_extensions import TypeVar

from imgflow.config.choices import is_import_path
from imgflow.config.recipes import nest, without_folder
from imgflow.config.resolve import FREE_KEYS, Config
from imgflow.errors import UserError
from imgflow.flow import PARAMETRIZATIONS, Parametrization
from imgflow.models.formats import upgraded_card, with_precision
from imgflow.runtime.files import read_json, whole_folder, write_json

FORMAT = 2
CARD, PIPELINE = "imgflow.json", "model_index.json"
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
    step_sizes: list[float] = field(default_factory=list)  # the only ones that a model with no field has learnt
    run: str | None = None  # the identity of the run that saved it
    step: int = 0
    ema_multiple: float = 1.0  # of `ema.half_life`, in these weights
    scores: dict[str, Any] = field(default_factory=dict)
    ddpm: dict[str, Any] | None = None  # the arguments of `Ddpm`
    fitted: dict[str, Any] | None = None  # a solver from `imgflow tune`

    @staticmethod
    def of(config: Config, data: T, origin: "Card | None") -> "Card[T]":
        """Of a model that is about to train, from scratch or from `origin`."""
        settings = {key: value for key, value in config.settings.items() if key not in FREE_KEYS}
        chosen = nest({key: without_folder(v) if key in config.schema.path_keys else v for key, v in settings.items()})
        return Card(
            task=config.general.task,
            network=chosen["model"],
            parametrization=config.general.parametrization,
            min_step=0.0 if config.parametrization.needs_step else config.objective.build().min_step,
            step_sizes=trained_steps(config, 1.0),
            sampling=with_precision(asdict(config.sample), config.train.precision),
            data=data,
            condition=chosen["condition"],
            training={"recipe": config.recipe, **{key: without_folder(value) for key, value in settings.items()}},
            ddpm=origin.ddpm if origin else None,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_json(folder / CARD)
        require_known_format(values, folder)
        try:
            return cls(**upgraded_card(values) if values.pop("format") == 1 else values)
        except (TypeError, KeyError) as error:
            raise UserError(f"{folder / CARD} is damaged ({error}). Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        """A user's class is named without its folder, as the model holds a copy of its file."""
        network, condition = (part | {"name": Path(part["name"]).name} for part in self.choices.values())
        write_json(folder / CARD, {"format": FORMAT, **asdict(replace(self, network=network, condition=condition))})

    @property
    def choices(self) -> dict[str, dict[str, Any]]:
        return {"model": self.network, "condition": self.condition}

    @property
    def own_classes(self) -> list[str]:
        return [part["name"] for part in self.choices.values() if is_import_path(part["name"])]

    def build_parametrization(self) -> Parametrization:
        options = self.ddpm | {"log_sigmas": torch.tensor(self.ddpm["log_sigmas"])} if self.ddpm else {}
        parametrization = PARAMETRIZATIONS[self.parametrization](**options)
        parametrization.untold = parametrization.needs_step and self.min_step is None
        return parametrization


def trained_steps(config: Config, progress: float) -> list[float]:
    window = config.objective.build().calls_in_a_row
    return config.schedule.build().sizes(window, progress) if config.parametrization.needs_step else []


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
