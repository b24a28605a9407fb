"""Reading fields into the cache, from each format: the CPU seconds for an input and for one ten times as large.

usage: python scripts/bench/field_readers.py [--count 300]

A field is 64 x 64 x 4 in float32, which is 64 KiB.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import tifffile

from imgflow.images.fields.dataset import load_fields
from imgflow.images.fields.settings import FieldData
from imgflow.runtime.console import quiet


def hdf5(path, x, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("u", data=x, **options)


def tiff(path, x, **options):
    tifffile.imwrite(path, np.moveaxis(x, -1, -3), imagej=True, **options)


def folder(path, x, suffix, write):
    path.mkdir()
    for i, field in enumerate(x):
        write(path / f"{i:06d}.{suffix}", field)


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "compressed.npz": np.savez_compressed,
    "plain.h5": hdf5,
    "compressed.h5": lambda path, x: hdf5(path, x, compression="gzip"),
    "plain.tif": tiff,
    "compressed.tif": lambda path, x: tiff(path, x, compression="zlib"),
    "folder of npy": lambda path, x: folder(path, x, "npy", np.save),
    "folder of tif": lambda path, x: folder(path, x, "tif", tiff),
}


def seconds(name, count):
    with tempfile.TemporaryDirectory() as scratch, quiet():
        os.environ["IMGFLOW_CACHE"] = f"{scratch}/cache"
        WRITERS[name](path := Path(scratch, name), np.random.default_rng(0).random((count, 64, 64, 4), np.float32))
        start = time.process_time()
        assert load_fields(FieldData(str(path))).count == count
        return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=300)
    count = parser.parse_args().count
    print(f"{'fields':<16}{count:>8,}{10 * count:>8,}")
    for name in WRITERS:
        print(f"{name:<16}{seconds(name, count):>8.2f}{seconds(name, 10 * count):>8.2f}", flush=True)
