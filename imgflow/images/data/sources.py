"""Which reader a `data.source` needs."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from imgflow.errors import UserError
from imgflow.images.data import celeba
from imgflow.images.data.arrays import CIFAR_FOLDER, list_array, list_cifar10, list_digits, list_parquet
from imgflow.images.data.folders import files_in, is_picture, list_folder, list_zip
from imgflow.images.data.listing import Listing
from imgflow.runtime.cache import cache_root
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hub import download, is_hub_id


class Source(NamedTuple):
    stamp: str  # changes whenever the content may have, and is cheap to take
    open: Callable[[], Listing]


def find_source(name: str, is_celeba: bool = False) -> Source:
    if name == "digits":
        return Source(name, list_digits)
    if name == "cifar10":
        return Source(name, lambda: list_cifar10(cache_root() / "downloads", download=True))
    repo, path = celeba.HUB_ID if name == "celeba" else name, Path(name).expanduser()
    if name != "celeba" and path.exists():
        return _local(path.resolve(), is_celeba)
    if is_hub_id(repo):
        return _local(download(repo, ["*.parquet"], "dataset"), is_celeba)
    raise UserError(
        f"{name} does not exist. Give a folder, zip, parquet or npz file, a Hugging Face data set id, or one of "
        "digits, cifar10 and celeba."
    )


def _local(path: Path, is_celeba: bool) -> Source:
    if path.is_file():
        suffix = path.suffix.lower()
        readers = {
            ".zip": lambda: list_zip(path, is_celeba),
            ".parquet": lambda: list_parquet(path.parent, [path.name]),
            ".npz": lambda: list_array(path),
            ".npy": lambda: list_array(path),
        }
        if suffix not in readers:
            raise UserError(f"{path} is not a data set. Give a folder of pictures, or a zip, parquet or npz file.")
        return Source(_stamp(path, [str(path)], is_celeba), readers[suffix])
    names = files_in(path)
    stamp = _stamp(path, (f"{path}/{name}" for name in names), is_celeba)
    if path.name == CIFAR_FOLDER or (path / CIFAR_FOLDER).is_dir():
        return Source(stamp, lambda: list_cifar10(path.parent if path.name == CIFAR_FOLDER else path, download=False))
    if not any(map(is_picture, names)):
        if tables := [name for name in names if name.lower().endswith(".parquet")]:
            return Source(stamp, lambda: list_parquet(path, tables))
        if archives := [name for name in names if name.endswith(celeba.ARCHIVE)]:
            return _local(path / archives[0], is_celeba)
    return Source(stamp, lambda: list_folder(path, names, is_celeba))


def _stamp(source: Path, files: Iterable[str], is_celeba: bool) -> str:
    """The change time is in it because, unlike the modification time, no copying tool can set it back."""
    digest, partition = hashlib.sha256(), celeba.partition_beside(source)
    for file in chain(files, [str(partition)] if partition else []):
        digest.update(os.fsencode(file))
        with suppress(FileNotFoundError):  # a broken link, which decoding will name
            stat = os.stat(file)  # noqa: PTH116 (a Path for each file costs more than the call)
            digest.update(f" {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} ".encode())
    return fingerprint(digest.hexdigest(), is_celeba)
