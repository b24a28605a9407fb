import gzip
import json
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imgflow.errors import UserError
from imgflow.sources.numbers import number, read_numbers

VALUES = [[1.5, 1200], [-0.25, 3], [1234.5, 40]]


def read(text, columns=None, name="t.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_numbers(Path(name), columns, **options)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,1200\n-0.25,3\n1234.5,40",
        "\ufeffa;b\r\n1,5;1200\r\n-0,25;3\r\n1234,5;40\r\n",
        "a;b\n1,5;1.200\n-0,25;3\n1.234,5;40\n",
        'a,b\n1.5,"1,200"\n\N{MINUS SIGN}.25,3\n"1,234.5",40\n',
        "a\tb\n1,5\t1 200\n-0,25\t3\n1 234,5\t40\n",
        "Lab results,,\nExported 2024\n\n a , b ,\n1.5,1200,\n\n,,\n-0.25,3,\n1234.5,4e1,\n",
        ",a,b\n0,1.5,1200\n1,-0.25,3\n2,1234.5,40\n",
        '"","a","b"\n"r1",1.5,1200\n"r2",-0.25,3\n"r3",1234.5,40\n',
        "# a b\n1.5e+00 1.2e+03\n-0.25 3\n1234.5 40\n",
        "a,b\n1.5,1200\na,b\n-0.25,3\n1234.5,40\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    table = read(text)
    assert table.names == ["a", "b"] and table.values.tolist() == VALUES


def test_every_format_gives_the_same_numbers_in_the_order_asked():
    rows = [{"when": "May", "b": b, "a": a} for a, b in VALUES]
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    np.save("t.npy", np.array([(b, a) for a, b in VALUES], [("b", "i4"), ("a", "f4")]))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("t.tsv.gz").write_bytes(gzip.compress(b"when\tb\ta\nMay\t1200\t1.5\n\t3\t-0.25\nx y\t40\t1234.5\n"))
    for name in ("t.parquet", "t.npy", "t.jsonl", "t.tsv.gz"):
        assert read_numbers(Path(name), ["a", "b"]).values.tolist() == VALUES


def test_a_table_without_a_header_keeps_its_first_row():
    table = read("1.5,1200\n-0.25,3\n1234.5,40\n")
    assert (table.names, table.named, table.values.tolist()) == (["x0", "x1"], False, VALUES)
    assert read("1.5,1200\n-0.25,3\n", ["p", "q"], by_position=True).values.tolist() == VALUES[:2]
    assert read("1.5,cat\n2.5,dog\n", ["x0"]).values.tolist() == [[1.5], [2.5]]


def test_the_numbers_that_pandas_gives_to_columns_are_a_header():
    for text in ("0,1\n0.5,1.5\n", ",0,1\n0,0.5,1.5\n"):
        assert read(text)[:1] == (["0", "1"],) and read(text).values.tolist() == [[0.5, 1.5]]
    assert len(read("0,1\n1,1\n").values) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n\n3,\n", "Line 4 .* no value in the column b"),
        ("a,b\n1,NA\n3,4\n", "Line 2 .* 'NA' in the column b. Fill"),
        ("a,b\n1,2\ninf,4\n", "Line 3 .* 'inf' in the column a"),
        ("a,b\n1,2\n1_0,4\n", "Line 3 .* '1_0'"),
        ("1,,3\n4,5,6\n7,8,9\n", "Line 1 .* no value in the column x1"),
        ('a\n1\n""\n2\n', "Line 3 .* no value"),
        ("a,day,b\n1,2024-01-02,2\n3,2024-01-03,4\n", r"'2024-01-02' in the column day.*data.columns=\[a,b\]"),
        ("a;b\n1.234;2\n5;6\n", "Line 2 .* '1.234' .* 1.234 or 1234"),
        ("a;b\n1,234;2\n5;6\n", "Line 2 .* '1,234' .* 1234 or 1.234"),
        ("a;b\n1.5;2\n2.5;2\n3,5;6\n", "Line 4 .* '3,5'"),
        ("a,b\n1,2\n1,200,3\n4,5\n", "Line 3 .* more cells"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 .* 1 of the table's 2 cells"),
        ("mass\n1,5\n2,25\n", "Line 1 .* does not name each"),
        ("400,410,420\n0.1,0.2,0.3\n", "a header or a row"),
        ("a,a\n1,2\n", "two columns called a"),
        ("a,b\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(text, words):
    with pytest.raises(UserError, match=words):
        read(text)


def test_typed_files_name_their_bad_cells_too():
    pq.write_table(pa.table({"a": [1.0, None], "day": [date(2024, 1, 2)] * 2}), "t.parquet")
    np.save("t.npy", [[1, 2], [3, np.nan]]), np.save("cube.npy", np.zeros((2, 2, 2)))
    for name, columns, words in (
        ("t.parquet", None, "'2024-01-02' in the column day"),
        ("t.parquet", ["a"], "Row 1 .* no value in the column a"),
        ("t.parquet", ["dya"], "no column dya"),
        ("t.npy", None, "Row 1 .* 'nan' in the column x1"),
        ("cube.npy", None, r"shape \(2, 2, 2\)"),
    ):
        with pytest.raises(UserError, match=words):
            read_numbers(Path(name), columns)


def test_one_cell():
    assert [number(cell) for cell in (" 1e3 ", 2, np.float32(0.5))] == [1000, 2, 0.5]
    for cell in ("", None, "nan", float("inf"), "1,5", "1_0", "cat", True, [1]):
        with pytest.raises(ValueError, match="not a finite number"):
            number(cell)
