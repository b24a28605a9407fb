"""Small files that claim a great size are refused quickly, in a process with little memory."""

import gzip
import io
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MIB = 2**20
READER = """
import resource, sys
from imgflow.errors import UserError
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData
from imgflow.text.tables import Counter, Path, read_pairs

resource.setrlimit(resource.RLIMIT_DATA, (1536 * 2**20, 1536 * 2**20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    name = sys.argv[1]
    read_pairs(Path(name), (None, None), Counter()) if "pairs" in name else load_images(ImageData(name, 8))
except UserError as error:
    print(error)
"""


def gzipped(name, head, filling, mebibytes):
    """A gzip file may be many in a row, so a large one is quick to make."""
    Path(name).write_bytes(gzip.compress(head) + gzip.compress(filling * (MIB // len(filling))) * mebibytes)


def tar_header(kind, size):
    info = tarfile.TarInfo("a.png")
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


def zip_of_zeros(name, member, claimed):
    """2 GiB of zeros, which the directory says are `claimed` bytes."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(member, block * 2048 + packer.flush())
        archive.filelist[0].compress_type, archive.filelist[0].file_size = zipfile.ZIP_DEFLATED, claimed


def repeated(name, columns, cell, rows):
    cells = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [cell])
    pq.write_table(pa.table(dict.fromkeys(columns, cells)), name, compression="zstd", store_schema=False)


def npy_header(name):
    with Path(name).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 8, 8, 3)})


def npz_header(name):
    npy_header("images.npy")
    with zipfile.ZipFile(name, "w") as archive:
        archive.write("images.npy")


def sparse(name, head):
    Path(name).write_bytes(head)
    os.truncate(name, 4096 * MIB)


def png_with_profile(name):
    from PIL import Image

    Image.new("L", (8, 8)).save(buffer := io.BytesIO(), "PNG")
    chunk = b"iCCPx\0\0" + zlib.compress(bytes(100 * MIB), 1)
    whole = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path(name).write_bytes(buffer.getvalue()[:33] + whole + buffer.getvalue()[33:])


BOMBS = {
    "a.zip": (lambda name: zip_of_zeros(name, "a.png", 2048 * MIB), "limit"),
    "understated.zip": (lambda name: zip_of_zeros(name, "a.png", 100), "CRC"),
    "a.npz": (lambda name: zip_of_zeros(name, "images.npy", 2048 * MIB), "limit"),
    "header.npz": (npz_header, "memory"),
    "header.npy": (npy_header, "plain NumPy"),
    "a.tar.gz": (lambda name: gzipped(name, tar_header(tarfile.REGTYPE, 4096 * MIB), b"\0", 4097), "limit"),
    "header.tgz": (lambda name: gzipped(name, tar_header(tarfile.XHDTYPE, 4096 * MIB), b"\0", 4097), "limit"),
    "header.tar": (lambda name: Path(name).write_bytes(tar_header(tarfile.XHDTYPE, 2**40) + bytes(1024)), "limit"),
    "a.parquet": (lambda name: repeated(name, ["image"], bytes(8 * MIB), 10_000), "limit"),
    "profile.png": (png_with_profile, "too large"),
    "pairs.csv.gz": (lambda name: gzipped(name, b"src,trg\n", b"a,b\n", 4096), "limit"),
    "pairs.json.gz": (lambda name: gzipped(name, b"[", b"[],", 4096), "limit"),
    "pairs.csv": (lambda name: sparse(name, b"src,trg\n"), "limit"),
    "pairs.jsonl": (lambda name: sparse(name, b"{"), "limit"),
    "pairs.json": (lambda name: sparse(name, b"["), "limit"),
    "nested_pairs.json": (lambda name: Path(name).write_bytes(b"[" * MIB), "not valid JSON"),
    "pairs.parquet": (lambda name: repeated(name, ["src", "trg"], "a" * 90_000, 1_000_000), "limit"),
    "long_pairs.parquet": (lambda name: repeated(name, ["src", "trg"], "a" * MIB, 2), "limit"),
    "many_pairs.parquet": (lambda name: repeated(name, ["src", "trg"], "a", 10_000_001), "limit"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("name", BOMBS)
def test_an_input_past_a_limit_is_refused(name):
    write, message = BOMBS[name]
    write(name)
    # Arrow's own allocator reserves a gigabyte at once, which the cap would count.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "LOKY_MAX_CPU_COUNT": "2"}
    done = subprocess.run([sys.executable, "-c", READER, name], capture_output=True, text=True, env=environment)
    Path(name).unlink()
    assert message in done.stdout, done.stderr[-2000:]
