"""The files inside a zip or a tar, which are read without unpacking it."""

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

from imgflow.errors import UserError, first_line
from imgflow.sources import limits
from imgflow.sources.names import is_visible

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def archive_stem(name: str) -> str:
    return re.sub(r"\.(zip|tar|tar\.gz|tgz)$", "", name, flags=re.IGNORECASE)


class Archive:
    """A zip's members are sorted. A tar's keep their order, since a compressed tar reads quickly only forwards."""

    def __init__(self, path: Path) -> None:
        self.path, self._packed, self._stamp = path, path.stat().st_size, path.stat().st_ctime_ns
        try:
            archive = _opened(path, self._stamp)
            listed = self._of_zip(archive) if isinstance(archive, zipfile.ZipFile) else self._of_tar(archive)
        except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(_why_unreadable(path, error)) from error
        self.members = {name: info for name, info in listed if is_visible(name)}

    def _of_zip(self, archive: zipfile.ZipFile) -> list[tuple[str, Any]]:
        members = [(_plain(info.filename), info) for info in archive.infolist() if not info.is_dir()]
        self._check(sum(info.file_size for _, info in members))
        return sorted(members, key=lambda member: member[0])

    def _of_tar(self, archive: tarfile.TarFile) -> list[tuple[str, Any]]:
        members, unpacked = [], 0
        for info in archive:
            self._check(unpacked := max(unpacked + info.size, info.offset_data + info.size))
            if not info.isdir():
                members.append((_plain(info.name), info))
        # Python's reader takes a cut or damaged header for the end of the tar, which is marked by zeros.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("its end is missing")
        return members

    def _check(self, unpacked: int) -> None:
        limits.check_expansion(str(self.path), self._packed, unpacked, limits.ANY_PICTURES)

    def read(self, member: str) -> bytes:
        archive, info = _opened(self.path, self._stamp), self.members[member]
        size = info.file_size if isinstance(archive, zipfile.ZipFile) else info.size
        if size > limits.MAX_MEMBER_BYTES:
            raise UserError(f"it unpacks to more than the limit of {limits.MAX_MEMBER_BYTES // limits.MIB} MiB")
        try:
            file = archive.open(info) if isinstance(archive, zipfile.ZipFile) else archive.extractfile(info)
            # With the size given, a zip that understates it can't unpack more.
            return file.read(size or limits.MAX_MEMBER_BYTES) if file else b""
        except Exception as error:  # damaged, encrypted, or compressed in an unknown way
            raise UserError(first_line(error)) from error


class _TarStream(io.BufferedReader):
    """A tar's header states its own length, and Python's reader takes that in one piece."""

    def read(self, size: int | None = -1) -> bytes:
        if size and size > limits.MAX_MEMBER_BYTES:
            raise tarfile.ReadError("a header is over the limit of size")
        return super().read(size)


@lru_cache(maxsize=2)  # a data set may have more shards than a process may have open files
def _opened(path: Path, stamp: int) -> zipfile.ZipFile | tarfile.TarFile:
    if path.suffix.lower() == ".zip":
        return zipfile.ZipFile(path)
    raw: Any = io.FileIO(path) if path.suffix.lower() == ".tar" else gzip.GzipFile(path)
    return tarfile.TarFile(fileobj=_TarStream(raw))


def _plain(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def _why_unreadable(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        page = b"<html" in file.read(1024).lower()
    if not page:
        return f"{path} is cut short or damaged ({first_line(error)}). Download it again."
    return (
        f"{path} is a web page, such as Google Drive's notice that a quota is used up. Download it again. "
        "For CelebA, data.source=celeba fetches it from Hugging Face."
    )
