import json
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import torch

from imgflow.errors import UserError
from imgflow.images.data.dataset import subset
from imgflow.images.fields import reading
from imgflow.images.fields.dataset import load_fields
from imgflow.images.fields.reading import read_fields
from imgflow.images.fields.settings import FieldData, FieldReading
from imgflow.images.fields.values import using, values_of
from imgflow.models.codecs import Standardised


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


X = noise(20, 12, 20, 2)
FIRST = X.transpose(0, 3, 1, 2)


def load(source, **settings):
    return load_fields(FieldData(str(source), **settings))


def hdf5(path, attributes=(), options=(), **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **dict(options)).attrs.update(dict(attributes))


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def folder(name, fields, suffix="npy", write=np.save):
    Path(name).mkdir(parents=True, exist_ok=True)
    for i, field in enumerate(fields):
        write(f"{name}/{i:03d}.{suffix}", field)
    return name


def first(x):
    return x.transpose(0, 3, 1, 2)


def appended(path, x):
    with tifffile.TiffWriter(path) as file:
        for field in x:
            file.write(field, photometric="minisblack", planarconfig="contig")


WRITERS = {
    "x.npy": np.save,
    "first.npy": lambda path, x: np.save(path, first(x)),
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "x.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "fortran.npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "x.h5": lambda path, x: hdf5(path, u=x.astype(">f4")),
    "packed.h5": lambda path, x: hdf5(path, options={"compression": "lzf"}, u=x),
    "groups.h5": lambda path, x: hdf5(path, **{f"{i:04d}/u": part for i, part in enumerate(np.split(x, 4))}),
    "numbered.h5": lambda path, x: hdf5(path, **{f"{i:02d}": field for i, field in enumerate(x)}),
    "x.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack", byteorder=">"),
    "packed.tif": lambda path, x: tifffile.imwrite(path, first(x), compression="zlib", photometric="minisblack"),
    "imagej.tif": lambda path, x: tifffile.imwrite(path, first(x), imagej=True, metadata={"axes": "TCYX"}),
    "one_page.tif": lambda path, x: tifffile.imwrite(path, first(x), imagej=True, truncate=True),
    "x.ome.tif": lambda path, x: tifffile.imwrite(path, first(x), compression="zlib", metadata={"axes": "ZCYX"}),
    "appended.tif": appended,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_fields(name, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_VALUES", 3 * X[0].size)
    WRITERS[name](name, X)
    fields = load(name)
    np.testing.assert_array_equal(fields.pixels, X, strict=True)
    assert (fields.content, fields.names) == (load(save("plain.npy", X)).content, None)
    assert fields.summary == "fields of 12x20 with 2 channels, float32"
    np.testing.assert_array_equal(load(name, limit=7).pixels, X[subset(20, 7)])


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(name):
    WRITERS[name](name, X)
    Path(name).write_bytes(Path(name).read_bytes()[:-9000])
    with pytest.raises(UserError, match=f"{name} can't be read.*cut short"):
        load(name)


@pytest.mark.parametrize("name", ["x.npy", "packed.npz", "fortran.npz", "x.h5", "imagej.tif", "packed.tif"])
def test_memory_does_not_grow_with_the_data(name, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_VALUES", 2**15)
    x = np.zeros((160, 128, 128, 2), np.float32)
    WRITERS[name](name, x)
    load(name, limit=1)
    tracemalloc.start()
    fields = load(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fields.count == 160
    assert peak < x.nbytes / 5


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "uint16", "int32", "uint32", "int64", "bool"]
)
def test_values_come_back_in_their_own_type(dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        x = np.iinfo(dtype).max // (2**11 if dtype == "int64" else 1) - rng.integers(0, 250, X.shape)
    else:
        x = X > 0 if dtype == "bool" else 1e3 + rng.normal(size=X.shape) * (1e-6 if dtype == "float64" else 1)
    fields = load(save("x.npy", x := x.astype(dtype)))
    assert fields.pixels.dtype == (np.float32 if x.itemsize < 4 or dtype == "float32" else np.float64)
    np.testing.assert_array_equal(fields.pixels, x)
    encoded = fields.codec.encode(torch.tensor(first(np.array(fields.pixels))))
    assert (encoded.mean().item(), encoded.std().item()) == pytest.approx((0, 1), abs=0.01)
    decoded = fields.codec.decode(encoded).numpy()
    assert decoded.dtype == dtype
    assert np.abs(decoded.astype(float) - first(x)).max() < 1e-6 * fields.codec.std[0]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64", "float16"])
def test_decoding_stops_at_the_ends_of_the_type(dtype):
    low, high = Standardised([0], [1e30], dtype).decode(torch.tensor([[-1.0], [1.0]])).numpy().ravel()
    ends = np.finfo(dtype) if dtype == "float16" else np.iinfo(dtype)
    assert (low, float(high)) == (ends.min, pytest.approx(float(ends.max), rel=1e-14))


def test_the_codec_is_of_the_training_split_whatever_the_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_VALUES", 3 * X[0].size)
    x = X * [1e-3, 0] + np.arange(20).reshape(-1, 1, 1, 1) * [1e-3, 0] + [1e5, 0.1]
    np.savez("x.npz", x_train=x, x_val=x[:3] + 9, x_test=x[:2], time=np.arange(20))
    fields = load("x.npz")
    assert (fields.count, len(fields.pixels), fields.ignored) == (20, 23, ["x.npz[x_test]", "x.npz[time]"])
    assert fields.codec.std == [pytest.approx(x[..., 0].std(), rel=1e-7), 0]
    assert "channel 1   mean 0.1, spread 0, min 0.1, max 0.1" in fields.findings
    assert (fields.codec.decode(torch.randn(2, 2, 4, 4))[:, 1] == 0.1).all()
    assert (load("x.npz", splits="none").count, load("x.npz", arrays=("x_test",)).count) == (25, 2)


@pytest.mark.parametrize(
    ("shape", "files", "expected"),
    [
        ((5, 24, 40), 1, (5, 24, 40, 1)),
        ((100, 8, 8), 1, (100, 8, 8, 1)),
        ((5, 32, 32, 64), 1, (5, 32, 32, 64)),
        ((5, 64, 32, 32), 1, (5, 32, 32, 64)),
        ((2, 3, 24, 40, 4), 1, (6, 24, 40, 4)),
        ((24, 40), 3, (3, 24, 40, 1)),
        ((24, 40, 4), 3, (3, 24, 40, 4)),
        ((300, 8, 8), 2, (600, 8, 8, 1)),
        ((5, 24, 40, 32), 1, "nhwc.*24x40 with 32.*nchw.*40x32 with 24"),
        ((5, 8, 8, 8), 1, "data.axes=nhwc.*data.axes=nchw"),
        ((24, 40, 4), 1, "data.axes=nhw it is 24 fields.*data.axes=hwc it is 1 field of"),
        ((4, 24, 40), 3, "data.axes=nhw .*data.axes=chw"),
        ((24, 40), 1, "training needs many"),
        ((24,), 1, r"no fields.*000.npy \(24\)"),
    ],
)
def test_axes_are_found_only_where_they_are_plain(shape, files, expected):
    folder("data", noise(files, *shape))
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            load("data")
    else:
        assert load("data").pixels.shape == expected


@pytest.mark.parametrize("axes", ["nhwc", "nchw", "hwcn", "cnwh"])
def test_stated_axes_are_followed(axes):
    x = noise(8, 8, 8, 8)
    np.testing.assert_array_equal(
        load(save("x.npy", np.einsum(f"nhwc->{axes}", x)), axes=axes, limit=3).pixels, x[subset(8, 3)]
    )
    with pytest.raises(UserError, match="names 3 axes"):
        load("x.npy", axes="nhw")
    with pytest.raises(UserError, match="axes must be"):
        FieldReading(axes="nhh")


def test_a_folder_and_its_zip_have_splits_names_and_duplicates():
    folder("data/train", FIRST[[3, 1, 3, 0]], "tif", lambda path, x: tifffile.imwrite(path, x, imagej=True))
    folder("data/val", FIRST[[1, 2]], "tif", lambda path, x: tifffile.imwrite(path, x, imagej=True))
    Path("data/notes.txt").touch()
    for source in "data", shutil.make_archive("packed", "zip", "data"):
        fields = load(source)
        np.testing.assert_array_equal(fields.pixels, X[[3, 1, 3, 0, 1, 2]])
        assert (fields.count, fields.names[-1], fields.ignored) == (4, "val/001.tif", ["notes.txt"])
        assert fields.groups.tolist() == [0, 1, 0, 2, 1, 3]
        assert load(source, splits="none").count == 6


def test_shards_are_joined_and_other_stacks_are_not():
    for name, part in {"train_0": X[:4], "train_1": X[4:15], "val": X[15:], "grid": noise(20, 3)[:, 0]}.items():
        save(f"data/{name}.npy", part)
    np.testing.assert_array_equal(load("data").pixels, X)
    assert (load("data").count, load("data").ignored) == (15, ["grid.npy"])
    save("pairs/x.npy", X), save("pairs/y.npy", -X), save("pairs/z.npy", noise(20, 3))
    with pytest.raises(UserError, match="several data sets"):
        load("pairs")
    np.testing.assert_array_equal(load("pairs", subset="y").pixels, -X)


def test_arrays_are_joined_as_channels():
    hdf5("x.h5", **{"train/v": FIRST, "train/T": X[..., 0], "val/v": FIRST[:2], "val/T": X[:2, ..., 0], "p": X[:3]})
    with pytest.raises(UserError, match=r"several arrays.*data.arrays=\["):
        load("x.h5")
    fields = load("x.h5", arrays=("T", "v"))
    np.testing.assert_array_equal(fields.pixels[: fields.count], X[..., [0, 0, 1]])
    assert (fields.channels, len(fields.pixels), fields.ignored) == (["T", "v[0]", "v[1]"], 22, ["x.h5[p]"])
    with pytest.raises(UserError, match="has no array w"):
        load("x.h5", arrays=("w",))
    np.savez("x.npz", a=X[..., 0], b=X[..., 1])
    np.testing.assert_array_equal(load("x.npz", arrays=("a", "b"), limit=2).pixels, X[subset(20, 2)])
    np.savez("x.npz", a=X, b=X[:5])
    with pytest.raises(UserError, match="can't be joined"):
        load("x.npz", arrays=("a", "b"))


def test_a_nan_is_named_by_its_place(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_VALUES", 3 * X[0].size)
    bad = FIRST.copy()
    bad[13, 1, 5, 17] = np.nan
    np.savez("x.npz", a=FIRST, b=bad)
    with pytest.raises(UserError, match=r"x.npz\[b\] has NaN at field 13, row 5, column 17, channel 1"):
        load("x.npz", arrays=("a", "b"))
    with pytest.raises(UserError, match=r"013.npy has -infinity at row 5, column 17"):
        load(folder("data", np.nan_to_num(bad, nan=-np.inf)[:, 1]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (X[0] * 1j, "imaginary parts"),
        (X[0].astype(object), "type object"),
        (np.zeros(X[0].shape, "f4,f4"), "each of its members"),
        (X[0].astype(np.float64), "float32, but 001.npy is float64"),
        (X[0, :10], "12x20 with 2 channels, but 001.npy is 1 field of 10x20"),
    ],
)
def test_unfit_arrays_are_refused(other, message):
    with pytest.raises(UserError, match=message):
        load(folder("data", [X[0], other]))


def test_integers_that_would_lose_digits_are_refused():
    with pytest.raises(UserError, match="can't hold exactly"):
        load(save("x.npy", np.full(X.shape, 2**53 + 1)))


def test_packed_values_are_unpacked_and_missing_ones_refused():
    stored = (100 * X).astype(np.int16)
    attributes = {"scale_factor": [0.01], "add_offset": 273.15, "_FillValue": np.int16(-9999)}
    hdf5("x.nc", attributes, t=stored)
    np.testing.assert_array_equal(load("x.nc").pixels, stored * 0.01 + 273.15)
    stored[2, 3, 4, 0] = -9999
    hdf5("x.nc", attributes, t=stored)
    tifffile.imwrite("x.tif", stored[..., 0], extratags=[(42113, "s", 0, "-9999", True)])
    hdf5("default.nc", options={"fillvalue": 9.97e36}, t=np.where(stored == -9999, 9.97e36, stored))
    for name in "x.nc", "x.tif", "default.nc":
        with pytest.raises(UserError, match=r"(-9999|36) at field 2, row 3, column 4.*missing"):
            load(name)


def test_without_h5py_the_extra_is_named(monkeypatch):
    hdf5("x.h5", u=X)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(UserError, match=r"pip install.*\[hdf5\]"):
        load("x.h5")


def test_inputs_keep_their_own_sizes_and_types():
    save("in/a.npy", FIRST[0].astype(">f8")), save("in/b/test.npy", X[:2, :8]), save("in/c.npy", X[3])
    found = dict(read_fields("in", FieldReading(), 2))
    assert list(found) == ["a.npy", "b/test/000000", "b/test/000001", "c.npy"]
    np.testing.assert_array_equal(found["a.npy"], X[0].astype(np.float64), strict=True)
    np.testing.assert_array_equal(found["b/test/000001"], X[1, :8], strict=True)
    assert [x.shape for _, x in read_fields("in/a.npy", FieldReading(), 1)] == [(12, 20, 1)] * 2
    with pytest.raises(UserError, match="the model's 1 channel"):
        list(read_fields("in/c.npy", FieldReading(), 1))


def test_values_follow_their_fields_through_splits_and_a_limit():
    marks = X[:, 0, 0, 0]
    np.savez("x.npz", x_train=X[:15], x_val=X[15:], Re_train=marks[:15], Re_val=marks[15:, None], short_train=[1, 2])
    hdf5("x.h5", **{f"{i}/{name}": x for i in range(20) for name, x in {"u": X[i], "Re": marks[i]}.items()})
    folder("files", X)
    Path("files/metadata.jsonl").write_text(
        "".join(json.dumps({"file_name": f"{i:03d}.npy", "Re": float(marks[i])}) + "\n" for i in range(19, -1, -1))
    )
    save("stack/x.npy", X)
    Path("stack/metadata.csv").write_text("kind,Re\n" + "".join(f"a,{float(mark)}\n" for mark in marks))
    with zipfile.ZipFile("stack.zip", "w") as file:
        file.write("stack/x.npy"), file.write("stack/metadata.csv")
    for source in "x.npz", "x.h5", "files", "stack", "stack/x.npy", "stack.zip":
        fields = load(source, limit=4)
        np.testing.assert_array_equal(values_of(fields, ["Re"]), fields.pixels[:, 0, 0, :1].astype(float), strict=True)
        assert set(using(fields, ["Re"]).ignored) <= {"x.npz[short_train]"}
        with pytest.raises(UserError, match=r"no (column|values called) Mach"):
            values_of(fields, ["Mach"])
    with pytest.raises(UserError, match="one number for each of 15 fields"):
        values_of(load("x.npz"), ["short"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file_name,a\n000.npy,1\n", "no row for 001.npy"),
        ("file_name,a\n000.npy,1\n001.npy,high\n", "'high' as the a of 001.npy"),
        ("file_name,a\n000.npy,1\n001.npy,nan\n", "'nan' as the a of 001.npy"),
        ("file_name,a\n000.npy,1\n001.npy,2\n001.npy,3\n", "one row for each file"),
        ("a\n1\n2\n", "no column called file_name"),
    ],
)
def test_unfit_metadata_is_named(table, message):
    Path(folder("data", X[:2]), "metadata.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        values_of(load("data"), ["a"])
