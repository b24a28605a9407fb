"""The one guard of every path that a command writes."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from imgflow.config.recipes import Settings
from imgflow.errors import UserError
from imgflow.models.card import CARD, PIPELINE
from imgflow.runs.run import OWN_NAMES, STUDY, Run
from imgflow.runtime.files import RUN_RECORD, SIGNATURE
from imgflow.sources.names import listed_paths, local_files

MODEL_FILES = re.compile(
    r"README\.md|(code|unet|vae|scheduler)(/.*)?|(imgflow|model_index|tokenizer|config|scheduler_config)\.json|.*\.(safetensors|bin)"
)


@dataclass(frozen=True)
class Guard:
    """`inputs` are the names of all that the command and its models read. Those that are no local path don't count."""

    inputs: Iterable[object] = ()

    def file(self, key: str, name: str | Path, *suffixes: str) -> Path:
        """A file that the user named. One that is there is replaced, unless it is an input or imgflow's own."""
        path = Path(name).expanduser()
        if suffixes and path.suffix.lower() not in suffixes:
            raise UserError(f"{key}={path} must end in {' or '.join(suffixes)}.")
        if path.exists() and not path.is_file():
            raise UserError(f"{key}={path} is a folder or a device. Name a file.")
        if why := self._objection(path):
            raise UserError(f"{key}={path} {why}, and imgflow won't write over it. Choose another name.")
        return path

    def folder(self, key: str, name: str | Path, vacant: bool = True) -> Path:
        path = Path(name).expanduser()
        if vacant and path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{path} already holds files, and imgflow won't write over them. Name a new folder.")
        if why := _owner(path) or (vacant and self._data_around(path)):
            raise UserError(f"{key}={path} {why}. Choose another folder.")
        return path

    def may_write_beside(self, path: Path, beginning: bytes) -> bool:
        """Whether a file that the user did not name may go here: only where none is, or one that imgflow began so."""
        is_free = not os.path.lexists(path) or _beginning(path, len(beginning)) == beginning
        return is_free and not self._objection(path)

    def _objection(self, path: Path) -> str | None:
        if path.exists() and "\0".join(SIGNATURE).encode() not in _beginning(path, 64):
            for source in self._sources():
                if any(file.exists() and file.samefile(path) for file in local_files(str(source))):
                    return f"is read as {'an input' if source.is_file() else f'part of {source}'}"
        return _owner(path)

    def _data_around(self, path: Path) -> str | None:
        """New pictures in a folder of data would be trained on. Its runs are not read, so they may take some."""
        for folder in path.resolve().parents:
            if (folder / RUN_RECORD).exists():
                break
            if any(source.resolve() == folder for source in self._sources()):
                return f"lies in the data, {folder}"
        return None

    def _sources(self) -> Iterator[Path]:
        for value in self.inputs:
            if isinstance(value, str | os.PathLike) and (text := str(value)):
                for name in {*listed_paths(text), text.rpartition(":")[0] or text} - {""}:  # file.py:Class
                    path = Path(os.path.expanduser(name))  # noqa: PTH111 (it takes text that is no path)
                    if os.path.exists(path) and not _is_model(path) and not Run(path).exists:  # noqa: PTH110
                        yield path


def paths_among(settings: Settings) -> list[str]:
    """A run stores its paths in full, so a word such as `task: images` is not the folder of that name."""
    return [text for value in settings.values() if Path(text := str(value)).is_absolute() or ".py:" in text]


def _beginning(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def _is_model(folder: Path) -> bool:
    return (folder / CARD).is_file() or (folder / PIPELINE).is_file()


def _owner(path: Path) -> str | None:
    """Whose file it is, by the name that it was given or by where its links lead."""
    for full in (Path(os.path.abspath(path)), path.resolve()):  # noqa: PTH100 (it keeps the links)
        for folder in full.parents:
            inside = full.relative_to(folder)
            if (folder / RUN_RECORD).exists() and OWN_NAMES.fullmatch(inside.parts[0]):
                return f"belongs to the run {folder}"
            if _is_model(folder) and MODEL_FILES.fullmatch(inside.as_posix()):
                return f"belongs to the model {folder}"
        if full.name == STUDY and full.exists() and any(full.parent.glob(f"*/{RUN_RECORD}")):
            return f"belongs to the study {full.parent}"
    return None
