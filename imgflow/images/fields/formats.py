"""The arrays in an npy, npz, HDF5 or TIFF file, each of which can be read a few rows at a time."""

import io
import logging
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from imgflow.errors import UserError, first_line
from imgflow.runtime.cache import cache_root
from imgflow.sources.limits import MIB
from imgflow.sources.tables import Content

FORMAT_OF = {"npy": "npy", "npz": "npz", "h5": "hdf5", "hdf5": "hdf5", "nc": "hdf5", "tif": "tiff", "tiff": "tiff"}
TIFF_AXES = {"Y": "h", "X": "w", "C": "c", "S": "c"}


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]  # a range of the first axis, as it is stored
    axes: str | None = None  # if the file states them
    block: int = 1  # rows that are compressed together
    missing: tuple[float, ...] = ()  # stored values that stand for no value
    packing: tuple[Any, Any] | None = None  # the scale and offset that give the stored values their units

    @property
    def unpacked(self) -> np.dtype:
        return np.result_type(np.float32, self.dtype, *self.packing) if self.packing else self.dtype

    def in_units(self, stored: np.ndarray) -> np.ndarray:
        """In this machine's byte order."""
        values = stored.astype(self.unpacked.name, copy=False)
        return values * self.packing[0] + self.packing[1] if self.packing else values


def format_of(name: str) -> str | None:
    return FORMAT_OF.get(name.rpartition(".")[2].lower()) if "." in name else None


@contextmanager
def opened(name: str, content: Content) -> Iterator[dict[str, Array]]:
    """A file's arrays by name. The only array of an npy or TIFF file has the empty name."""
    with ExitStack() as stack:
        with _reading(name):
            file = io.BytesIO(content) if isinstance(content, bytes) else Path(content).open("rb")  # noqa: SIM115
            stack.enter_context(file)
            arrays = READERS[str(format_of(name))](file, stack)
        yield {key: replace(array, read=_reading(name)(array.read)) for key, array in arrays.items()}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each library, and each of its codecs, has errors of its own
        raise UserError(
            f"{name} can't be read as {format_of(name)} ({first_line(error)}). If it is cut short or damaged, copy it "
            "again."
        ) from error


def _raw(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    row = math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> np.ndarray:
        # Before Python 3.12.9, a seek ahead in one member of a zip goes astray if another was read in between.
        while isinstance(file, zipfile.ZipExtFile) and (gap := offset + start * row - file.tell()) > 0:
            if not file.read(min(gap, MIB)):
                raise EOFError("it ends early")
        file.seek(offset + start * row)
        return np.frombuffer(file.read((stop - start) * row), dtype).reshape(stop - start, *shape[1:])

    return Array(shape, dtype, read)


def _require_bytes(array: Array, left: int) -> None:
    if (needed := math.prod(array.shape) * array.dtype.itemsize) > left and not array.dtype.hasobject:
        raise EOFError(f"it has {left:,} of its {needed:,} bytes of values")


def _npy_array(file: IO[bytes], size: int, stack: ExitStack) -> Array:
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = header(file)
    array = _raw(file, offset := file.tell(), shape, dtype)
    _require_bytes(array, size - offset)

    @cache
    def mapped() -> np.ndarray:
        """In Fortran's order a field is spread over the whole array, which can't be read as a stream."""
        if isinstance(file, io.BufferedReader):
            return np.memmap(file, dtype, "r", offset, shape, "F")
        cache_root().mkdir(parents=True, exist_ok=True)
        shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile(dir=cache_root())))  # noqa: SIM115
        return np.memmap(copy, dtype, "r", 0, shape, "F")

    return replace(array, read=lambda start, stop: np.array(mapped()[start:stop])) if fortran else array


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def _npy(file: IO[bytes], stack: ExitStack) -> dict[str, Array]:
    return {"": _npy_array(file, _size(file), stack)}


def _npz(file: IO[bytes], stack: ExitStack) -> dict[str, Array]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    return {
        info.filename.removesuffix(".npy"): _npy_array(stack.enter_context(archive.open(info)), info.file_size, stack)
        for info in archive.infolist()
        if info.filename.endswith(".npy")
    }


def _hdf5(file: IO[bytes], stack: ExitStack) -> dict[str, Array]:
    try:
        import h5py
    except ImportError:
        raise UserError('HDF5 needs the `hdf5` extra. In imgflow\'s folder, run: pip install ".[hdf5]"') from None

    # Only by its path can a file find the others that its virtual data sets lie in.
    root, arrays = stack.enter_context(h5py.File(getattr(file, "name", file), "r")), {}

    def add(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            arrays[name] = _hdf5_array(node)

    root.visititems(add)
    return arrays


def _hdf5_array(node: Any) -> Array:
    """With the attributes of netCDF and the CF conventions."""
    names = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
    stated = {name: np.ravel(node.attrs[name]) for name in names if name in node.attrs}
    unsigned = "true" in str(stated.get("_Unsigned")).lower() and node.dtype.kind == "i"
    dtype = np.dtype(node.dtype.str.replace("i", "u")) if unsigned else node.dtype
    missing = tuple(value for name in names[:2] if name in stated for value in stated[name].astype(dtype))
    # netCDF's default mark is in no attribute.
    missing += (node.fillvalue,) if dtype.kind == "f" and float(node.fillvalue) > 1e36 else ()
    packing = stated.get("scale_factor", [1])[0], stated.get("add_offset", [0])[0]
    return Array(
        node.shape or (),
        dtype,
        lambda start, stop: np.asarray(node[slice(start, stop) if node.shape else ()]).astype(dtype, copy=False),
        block=node.chunks[0] if node.chunks else 1,
        missing=missing,
        packing=None if packing == (1, 0) else packing,
    )


def _tiff(file: IO[bytes], stack: ExitStack) -> dict[str, Array]:
    import tifffile

    size = _size(file)
    with _complaints_raised():
        tiff = stack.enter_context(tifffile.TiffFile(file))
        arrays = [_tiff_series(tiff, series, file, size) for series in tiff.series]
    if len(arrays) == 1:
        return {"": arrays[0]}
    if len({(array.shape, array.dtype, array.axes) for array in arrays}) > 1:
        return {f"series{i}": array for i, array in enumerate(arrays)}

    def read(start: int, stop: int) -> np.ndarray:
        return np.stack([array.read(0, array.shape[0]) for array in arrays[start:stop]])

    # Writing one field after another makes a series of each.
    first = arrays[0]
    return {"": replace(first, shape=(len(arrays), *first.shape), read=read, axes=first.axes and f"n{first.axes}")}


def _tiff_series(tiff: Any, series: Any, file: IO[bytes], size: int) -> Array:
    shape, page = series.shape, series.keyframe

    def read(start: int, stop: int) -> np.ndarray:
        with _complaints_raised():
            if len(series) % shape[0]:
                return np.asarray(series.asarray()[start:stop])
            each = len(series) // shape[0]
            pages = tiff.asarray(key=range(start * each, stop * each), series=series)
            return np.asarray(pages).reshape(-1, *shape[1:])

    array = Array(shape, series.dtype, read)
    # ImageJ's files of over 4 GB list only their first page.
    if series.dataoffset is not None:
        array = _raw(file, series.dataoffset, shape, series.dtype.newbyteorder(tiff.byteorder))
        _require_bytes(array, size - series.dataoffset)
    axes = "".join(TIFF_AXES.get(letter, "n") for letter in series.axes)
    # Q and I are pages of no stated meaning, and tifffile calls the last two axes of any array Y and X.
    stated = "c" in axes or not {"Q", "I"} & set(series.axes)
    missing = (page.nodata,) if "GDAL_NODATA" in page.tags else ()
    return replace(array, axes=axes if stated else None, missing=missing)


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """tifffile only logs that pages are lost, and then gives fewer pages, or zeros."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage().rpartition("> ")[2]
        if any(sign in message for sign in ("page offset", "corrupted", "missing", "failed to re")):
            complaints.append(message)
        return False

    (logger := logging.getLogger("tifffile")).addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if complaints:
        raise ValueError(complaints[0])


READERS = {"npy": _npy, "npz": _npz, "hdf5": _hdf5, "tiff": _tiff}
