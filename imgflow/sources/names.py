"""From the name of a source to its files, before any is read or downloaded."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imgflow.errors import UserError
from imgflow.runtime.files import RUN_RECORD
from imgflow.runtime.hub import is_hub_id
from imgflow.sources.hub import Repository

BUILT_IN_PREFIX = "builtin:"


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    files: list[str]  # relative and sorted
    fetch: Callable[[Sequence[str]], Path]  # makes some of the files local, and gives the folder they are relative to
    stamp: Callable[[], str]  # changes whenever the content may have, and is cheap to take
    subset: str | None = None  # the one that the files' names must still give
    declared: Mapping[str, str] = field(default_factory=dict)  # the files and splits that the source itself lists
    path: Path | None = None  # of a local source


def find_source(name: str, subset: str | None, hint: str) -> Source:
    """`hint` says what the task reads."""
    path = Path(name).expanduser().absolute()
    if path.exists():
        # A link keeps its own suffix: in a download cache, the file that it leads to is named by a hash.
        path = path if path.is_file() and path.suffix else path.resolve()
        root, files = (path, files_in(path)) if path.is_dir() else (path.parent, [path.name])
        return Source(name, files, lambda _: root, lambda: stamp(f"{root}/{file}" for file in files), subset, path=path)
    if not is_hub_id(name):
        raise UserError(f"{name} does not exist. {hint}")
    return hub_source(name, subset)


def hub_source(name: str, subset: str | None) -> Source:
    repository = Repository.find(name)
    (declared, subset), files = repository.select(subset), sorted(filter(is_visible, repository.sizes))
    return Source(name, files, repository.fetch, lambda: repository.commit, subset, declared)


def built_in(name: str, known: Collection[str], is_data: Callable[[str], object]) -> str | None:
    """The built-in data set that `name` means, if any. `is_data` tells the files that the task could read."""
    bare = name.removeprefix(BUILT_IN_PREFIX)
    if bare not in known:
        return None
    if bare == name and Path(name).is_dir() and any(map(is_data, files_in(Path(name)))):
        raise UserError(
            f"{name} is both a built-in data set and a folder here. Write ./{name} for the folder, or "
            f"{BUILT_IN_PREFIX}{name} for the built-in data set."
        )
    return bare


def listed_paths(text: str) -> list[str]:
    """One path, or several as in [a.png,b.png]."""
    is_one = os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (they take text that is no path)
    return [text] if is_one else [part.strip() for part in text.strip("[]").split(",")]


def local_files(name: str) -> Iterator[Path]:
    """Every file that the source `name` may read, if it is a file or folder here. Nothing is downloaded."""
    path = Path(name).expanduser()
    with suppress(OSError):
        if path.is_dir():
            yield from (path / file for file in files_in(path) if not file.endswith("/"))
        elif path.exists():
            yield path


def files_in(folder: Path) -> list[str]:
    """Relative paths, sorted. Links are followed. Hidden files, and imgflow's own runs, are left out.

    A folder that is reached a second time is listed as its name and a slash, so that it shows as ignored.
    """
    found: list[str] = []
    seen: set[Path] = set()
    for root, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        real = Path(root).resolve()
        prefix = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        if real in seen or RUN_RECORD in files:
            folders.clear()
            if real in seen:
                found.append(prefix)
            continue
        seen.add(real)
        folders[:] = sorted(filter(is_visible, folders))
        found += [prefix + name for name in files if is_visible(name)]
    return sorted(found)


def is_visible(name: str) -> bool:
    return not any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))


def stamp(files: Iterable[str]) -> str:
    """The change time is in it because, unlike the modification time, no copying tool can set it back."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file))
        with suppress(OSError):  # a broken link, which its reader will name
            stat = os.stat(file)  # noqa: PTH116 (a Path for each file costs more than the call)
            digest.update(f" {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} ".encode())
    return digest.hexdigest()


def _raise(error: OSError) -> None:
    raise error
