"""A run's folder: whose it is, what it was started with, and how it ended."""

from imgflow.models.formats import upgraded_settings
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from imgflow.config.recipes import Settings, flatten, nest, read_yaml, shown
from imgflow.config.resolve import FREE_KEYS, Config, build
from imgflow.errors import UserError
from imgflow.runtime.files import RUN_RECORD, fingerprint, read_json, whole_folder, write_json, write_text
from imgflow.models.card import CARD, FORMAT, Card, model_in, require_known_format
from imgflow.runs.checkpoints import Checkpoints

CONFIG, RESULT, LOCK = "config.yaml", "result.json", ".lock"
STUDY = "study.json"  # in the folder above a study's runs
OWN_NAMES = re.compile(
    r"best|last|checkpoints|samples|tensorboard|config\.yaml|metrics\.jsonl|result(-\d+)?\.json|imgflow-run\.json|\.lock",
    re.IGNORECASE,
)
FINAL_KEYS = {"eval.every", "eval.final_multiple", "eval.final_steps"}
# These shape no weight either. The data may move, because it is recognised by its content.
MAY_CHANGE = FREE_KEYS | FINAL_KEYS | {"data.source"}


@dataclass(frozen=True)
class Run:
    """What `imgflow.train` returns. It stands for its folder wherever a path or a model is asked for."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    @property
    def exists(self) -> bool:
        return (self.path / RUN_RECORD).is_file() and ("settings" in self.record or (self.path / CONFIG).is_file())

    @property
    def started(self) -> bool:
        """Whether it holds any training. Until then, other settings may take the folder over."""
        return self.exists and bool(Checkpoints(self.path).all() or model_in(self.path))

    @property
    def record(self) -> dict[str, Any]:
        record = read_json(self.path / RUN_RECORD)
        require_known_format(record, self.path)
        return dict(record)

    @property
    def settings(self) -> Settings:
        """Every stored key, and `recipe`. Only format 1 has them in `config.yaml` alone."""
        if settings := self.record.get("settings"):
            return dict(settings)
        folder = model_in(self.path)
        levels = read_json(folder / CARD)["data"].get("levels") if folder else None
        return upgraded_settings(flatten(read_yaml(self.path / CONFIG, yaml.SafeLoader)), levels)

    @property
    def identity(self) -> str:
        """Equal for runs whose checkpoints can stand in for each other. It is fixed when the run starts."""
        shaping = {key: value for key, value in self.settings.items() if key not in MAY_CHANGE}
        return str(self.record.get("identity") or fingerprint(shaping, self.record["data"], self.record["code"]))

    @property
    def result(self) -> dict[str, Any] | None:
        """`status`, `step` and the final `scores`, once the run has ended."""
        with suppress(OSError, UserError):  # a run that has lost it scores its model again
            result = read_json(self.path / RESULT)
            if isinstance(result, dict) and result.keys() >= {"status", "step", "scores"}:
                return result
        return None

    @property
    def status(self) -> str:
        """finished, diverged or unfinished."""
        result = self.result
        if result and (result["status"] == "diverged" or result["step"] == self.settings["train.steps"]):
            return str(result["status"])
        return "unfinished"

    @property
    def best(self) -> Card | None:
        folder = whole_folder(self.path / "best")
        return Card.read(folder) if (folder / CARD).exists() else None

    def samples(self, step: int, ema_multiple: float = 1.0) -> Path:
        """Where an evaluation's samples lie, without the suffix."""
        average = f"-ema{100 * ema_multiple:.0f}" if ema_multiple != 1 else ""
        return self.path / "samples" / f"step-{step:09d}{average}"

    @contextmanager
    def locked(self, config: Config) -> Iterator[None]:
        """The operating system holds the lock, so it dies with its owner.

        A new folder gets its settings at once, so that it is this run however early it is killed. A mistake frees it.
        """
        if self.path.exists() and not self.exists:
            ours = (LOCK, ".partial-", ".DS_Store")
            if not self.path.is_dir() or any(not item.name.startswith(ours) for item in self.path.iterdir()):
                raise UserError(f"{self.path} is not a run, and imgflow won't write over it. Choose another run_dir.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another job is training in {self.path}. Stop it, or choose another run_dir.") from None
        try:
            if not self.exists:
                self.write_config(config, None)
            yield
        except UserError:
            if self.record["data"] is None:
                for name in (RUN_RECORD, CONFIG):
                    (self.path / name).unlink(missing_ok=True)
            raise
        finally:
            lock.release()
            if not (self.path / RUN_RECORD).exists():
                with suppress(OSError):
                    (self.path / LOCK).unlink(missing_ok=True)
                    self.path.rmdir()

    def reconcile(self, wanted: Config) -> Config:
        """The stored config, with those of the user's changes that a run allows."""
        if not self.started:
            return wanted
        record, stored, now = self.record, self.settings, wanted.settings
        recipe = stored.pop("recipe")
        keys = {*wanted.given, *record["given"], "train.max_minutes"}
        changed = {key for key in keys if _plain(now.get(key)) != _plain(stored.get(key))}
        moved = {
            key for key in changed & wanted.schema.path_keys if Path(str(now.get(key))).name == Path(str(stored.get(key))).name
        }
        refused = [
            f"{shown(key)} ({stored.get(key)} -> {now.get(key)})" for key in sorted(changed - MAY_CHANGE - moved)
        ]
        if recipe != wanted.recipe:
            refused.append(f"recipe ({recipe} -> {wanted.recipe})")
        refused += [
            f"the code of {n}" for n, code in wanted.source_hashes.items() if not code.startswith(record["code"].get(n, ""))
        ]
        if refused:
            raise UserError(
                f"{self.path} was started with other settings: {', '.join(refused)}. Undo that to resume it, or "
                "choose another run_dir."
            )
        if "train.minutes" in changed:
            changed.add("train.steps")
        config = build(wanted.schema, recipe, [stored | {key: now[key] for key in changed}], wanted.given)
        return replace(config, general=replace(config.general, run_dir=str(self.path)))

    def check_data(self, data_fingerprint: str) -> None:
        if self.started and self.record["data"] != data_fingerprint:
            raise UserError(
                f"The content of data.source has changed since {self.path} was started. Restore it to resume, or "
                f"choose another run_dir, with init_from={self.path} to keep what was learnt."
            )

    def check_own(self, path: Path, saved_by: str | None) -> None:
        if saved_by not in (None, self.identity):
            raise UserError(f"{path} was saved by another run than {self.path}. Move it out of the run.")

    def write_config(self, config: Config, data_fingerprint: str | None) -> None:
        """`config.yaml` is a copy for people, and a recipe."""
        settings = {"recipe": config.recipe} | {key: value for key, value in config.settings.items() if key != "run_dir"}
        record = {"format": FORMAT, "given": config.given, "data": data_fingerprint, "code": config.source_hashes}
        record |= {"identity": self.identity if self.started else None, "settings": settings}
        write_json(self.path / RUN_RECORD, record)
        write_text(self.path / CONFIG, yaml.safe_dump(nest(settings), sort_keys=False, default_flow_style=None))

    def reopen(self) -> None:
        """Sets the result aside when a run goes on: it was made longer, or tries again after it diverged."""
        if result := self.result:
            (self.path / RESULT).replace(self.path / f"result-{result['step']}.json")

    def write_result(self, status: str, step: int, scores: list[dict[str, Any]]) -> None:
        write_json(self.path / RESULT, {"status": status, "step": step, "scores": scores})


def read_study(folder: Path) -> tuple[str, dict[str, str]]:
    """What it is about, and the row of each run's folder."""
    study = read_json(folder / STUDY)
    require_known_format(study, folder / STUDY)
    try:
        return study["about"], {run["folder"]: run["row"] for run in study["runs"]}
    except (KeyError, TypeError):
        raise UserError(f"{folder / STUDY} is not a study of imgflow's. Choose another folder.") from None


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
