"""Pictures as files, in a folder or a zip."""

import os
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from imgflow.errors import UserError
from imgflow.images.data import celeba
from imgflow.images.data.decode import Payload
from imgflow.images.data.listing import TRAIN_NAMES, VALIDATION_NAMES, Item, Listing, Split
from imgflow.runtime.files import RUN_RECORD

MAX_MEMBER_BYTES = 512 * 2**20
# The last few can't be read. They count as pictures so that they are named, and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
    *(".pnm", ".avif", ".jp2", ".tga", ".heic", ".heif", ".jxl", ".dcm"),
)


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def files_in(folder: Path) -> list[str]:
    """Relative paths, sorted. Links are followed. Hidden files, and imgflow's own runs, are left out."""
    found: list[str] = []
    seen: set[Path] = set()
    for root, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        real = Path(root).resolve()
        if real in seen or RUN_RECORD in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_visible, folders))
        prefix = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        found += [prefix + name for name in files if _visible(name)]
    return sorted(found)


def list_folder(folder: Path, names: list[str], is_celeba: bool) -> Listing:
    return _listing(folder, names, lambda name: f"{folder}/{name}", is_celeba)


def list_zip(path: Path, is_celeba: bool) -> Listing:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            page = b"<html" in file.read(1024).lower()
        cause = (
            "is a web page, such as Google Drive's notice that a quota is used up"
            if page
            else "is cut short or damaged"
        )
        hint = " For CelebA, data.source=celeba fetches it from Hugging Face." if page or is_celeba else ""
        raise UserError(f"{path} is no zip: it {cause}. Download it again.{hint}") from None
    members = {info.filename.replace("\\", "/"): info for info in archive.infolist() if not info.is_dir()}
    visible = sorted(name for name in members if all(map(_visible, PurePosixPath(name).parts)))
    return _listing(path, visible, lambda name: _member(archive, members[name]), is_celeba)


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Payload:
    if info.file_size > MAX_MEMBER_BYTES:
        return ValueError(f"it unpacks to more than the limit of {MAX_MEMBER_BYTES // 2**20} MiB")
    try:
        return archive.read(info)
    except Exception as error:  # damaged, encrypted, or compressed in an unknown way
        return ValueError(str(error))


def _listing(source: Path, files: list[str], fetch: Callable[[str], Payload], is_celeba: bool) -> Listing:
    pictures = [name for name in files if is_picture(name)]
    if not pictures:
        raise UserError(f"{source} holds no pictures. imgflow reads JPEG, PNG, WebP, TIFF, BMP and the like.")
    parts = celeba.official_split(source, files, fetch, pictures, is_celeba) or _split_by_folder(pictures)
    if not parts[0]:
        raise UserError(f"{source} holds no picture of CelebA's training split, which is 000001 to 162770.")
    depth = _shared_depth(parts[0])

    def items(names: list[str]) -> Iterator[Item]:
        return (Item(name, partial(fetch, name), _label(name, depth)) for name in names)

    train, validation = (Split(len(names), partial(items, names)) for names in parts)
    return Listing(train, validation if validation.count else None, ignored=[n for n in files if not is_picture(n)])


def _split_by_folder(names: list[str]) -> tuple[list[str], list[str]]:
    """Folders called train and val (or test) are splits, and not classes."""
    depth, folders = _shared_depth(names), dict[str, list[str]]()
    for name in names:
        folders.setdefault((_label(name, depth) or "").lower(), []).append(name)
    train = [name for folder in TRAIN_NAMES for name in folders.get(folder, [])]
    if not train or not folders.keys() <= {*TRAIN_NAMES, *VALIDATION_NAMES}:
        return names, []
    return train, next((folders[folder] for folder in VALIDATION_NAMES if folder in folders), [])


def _shared_depth(names: list[str]) -> int:
    """How many leading folders all the names share."""
    return os.path.commonprefix(names).count("/")  # noqa: RUF071


def _label(name: str, depth: int) -> str | None:
    folders = name.split("/")[:-1]
    return folders[depth] if depth < len(folders) else None


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
