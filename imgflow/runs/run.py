"""A run's folder: whose it is, what it was started with, and how it ended."""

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
from imgflow.runtime.files import RUN_RECORD, read_json, whole_folder, write_json, write_text
from imgflow.models.card import CARD, FORMAT, Card, model_in, require_known_format
from imgflow.runs.checkpoints import Checkpoints

CONFIG, RESULT, LOCK = "config.yaml", "result.json", ".lock"
STUDY = "study.json"  # in the folder above a study's runs
# These shape no weight either. The data may move, because it is recognised by its content.
MAY_CHANGE = FREE_KEYS | {"eval.every", "eval.final_multiple", "eval.final_steps", "data.source"}


@dataclass(frozen=True)
class Run:
    """What `imgflow.train` returns. It stands for its folder wherever a path or a model is asked for."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    @property
    def exists(self) -> bool:
        return (self.path / RUN_RECORD).is_file() and (self.path / CONFIG).is_file()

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
        """Every stored key, and `recipe`."""
        return flatten(read_yaml(self.path / CONFIG, yaml.SafeLoader))

    @property
    def result(self) -> dict[str, Any] | None:
        """`status`, `step` and the final `scores`, once the run has ended."""
        return read_json(self.path / RESULT) if (self.path / RESULT).exists() else None

    @property
    def status(self) -> str:
        """finished, diverged or unfinished."""
        return str(result["status"]) if (result := self.result) else "unfinished"

    @property
    def best(self) -> Card | None:
        folder = whole_folder(self.path / "best")
        return Card.read(folder) if (folder / CARD).exists() else None

    def samples(self, step: int, ema_multiple: float = 1.0) -> Path:
        """Where an evaluation's samples lie, without the suffix."""
        average = f"-ema{100 * ema_multiple:.0f}" if ema_multiple != 1 else ""
        return self.path / "samples" / f"step-{step:09d}{average}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it dies with its owner."""
        if self.path.exists() and not (self.path / RUN_RECORD).is_file():
            ours = (LOCK, ".partial-")
            if not self.path.is_dir() or any(not item.name.startswith(ours) for item in self.path.iterdir()):
                raise UserError(f"{self.path} is not a run, and imgflow won't write over it. Choose another run_dir.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another job is training in {self.path}. Stop it, or choose another run_dir.") from None
        try:
            yield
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
            f"the code of {n}" for n, code in wanted.source_hashes.items() if record["code"].get(n, code) != code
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

    def write_config(self, config: Config, data_fingerprint: str) -> None:
        record = {"format": FORMAT, "given": config.given, "data": data_fingerprint, "code": config.source_hashes}
        write_json(self.path / RUN_RECORD, record)
        settings = {key: value for key, value in config.settings.items() if key != "run_dir"}
        text = yaml.safe_dump({"recipe": config.recipe, **nest(settings)}, sort_keys=False, default_flow_style=None)
        write_text(self.path / CONFIG, text)

    def reopen(self) -> None:
        """Sets the result aside when a run goes on: it was made longer, or tries again after it diverged."""
        if result := self.result:
            (self.path / RESULT).replace(self.path / f"result-{result['step']}.json")

    def write_result(self, status: str, step: int, scores: list[dict[str, Any]]) -> None:
        write_json(self.path / RESULT, {"status": status, "step": step, "scores": scores})


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
