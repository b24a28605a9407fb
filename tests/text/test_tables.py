import csv
import io
import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imgflow import UserError
from imgflow.text import corpus
from imgflow.text.corpus import load_corpus
from imgflow.text.tables import read_pairs

PAIRS = [('Is "café", or tea; best?', "NA"), ("007", '"Quoted"'), ("null", "two lines")]
UNNAMED = (None, None)


def delimited(separator=",", header=("source", "target"), rows=PAIRS, **options):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, **options)
    writer.writerows([header, *rows])
    return text.getvalue()


def read(name, content, columns=UNNAMED, dropped=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_pairs(Path(name), columns, Counter() if dropped is None else dropped)


SAVED = {
    "plain.csv": delimited(),
    "excel.CSV": "\ufeff" + delimited(";", (" Source ", "TARGET")) + ";\r\n\r\n",
    "titled.csv": "sep=,\nMy pairs,\n\n" + delimited(quoting=csv.QUOTE_ALL),
    "mac.csv": delimited(lineterminator="\r"),
    "indexed.csv": delimited(header=("", "trg", "src"), rows=[(i, t, s) for i, (s, t) in enumerate(PAIRS)]),
    "broken_cell.tsv": delimited("\t", rows=[*PAIRS[:2], ("null", "two\nlines")]),
    "quoted.tsv": delimited("\t", ("sentence1", "sentence2")),
    "decomposed.csv": delimited().replace("é", "e\u0301").replace("two l", "two\u00a0l"),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps({"anchor": s, "positive": t}) for s, t in PAIRS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_tools_save_it_gives_the_same_pairs(name):
    assert read(name, SAVED[name]) == PAIRS


def test_parquet_and_named_columns():
    pq.write_table(pa.table({"asked": [s for s, _ in PAIRS], "again": [t for _, t in PAIRS]}), "a.parquet")
    assert read_pairs(Path("a.parquet"), ("asked", "again"), Counter()) == PAIRS
    with pytest.raises(UserError, match=r"asked, again.*data\.source_column"):
        read_pairs(Path("a.parquet"), UNNAMED, Counter())


def test_an_unquoted_tsv_keeps_its_quotation_marks_and_counts_what_it_drops():
    text = 'id\tsentence1\tsentence2\tlabel\n1\t"Open\tx\t1\n2\tno\tpair\t0\n3\tshut"\ty\t1\n4\t\tz\t1\n'
    assert read("a.tsv", text, dropped=(dropped := Counter())) == [('"Open', "x"), ('shut"', "y")]
    assert dropped == {"with label 0": 1, "with an empty side": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "src,trg\na,b\nwell, yes,c\n", "Line 3.*more cells"),
        ("a.csv", 'src,trg\n"open,b\nc,d\n', "Line 2"),
        ("a.csv", "a first,pair\n", "no columns"),
        ("a.csv", "src,trg,src\na,b,c\n", "two columns"),
        ("a.csv", "src,trg\ncafé,b\n".encode("cp1252"), "UTF-8"),
        ("a.tsv", "src\ttrg\n".encode("utf-16"), "UTF-8"),
        ("a.jsonl", '{"src": "a", "trg": "b"}\n{"src": "a"', "Line 2"),
        ("a.jsonl", '{"src": "a", "trg": ["b", "c"]}', "row of its own"),
        ("a.jsonl", "x" * 200_000, "over the limit"),
        ("a.xlsx", "PK", "Save it as"),
    ],
    ids=range(10),
)
def test_an_ambiguous_table_names_the_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


def test_a_lone_file_is_split_with_no_source_on_two_sides():
    Path("a.csv").write_text(delimited(rows=[(f"s{i // 2}", f"t{i}") for i in range(200)]))
    splits = load_corpus("a.csv", UNNAMED).splits
    assert {name: len(pairs) for name, pairs in splits.items()} == {"train": 182, "valid": 10, "test": 8}
    assert sum(len({pair.source for pair in pairs}) for pairs in splits.values()) == 100


def test_a_folder_or_a_hub_id_has_its_own_splits(monkeypatch):
    Path("repo/labeled_final").mkdir(parents=True)
    for name, pair in zip(("train-00000", "validation-00000", "test-00000"), PAIRS, strict=True):
        Path(f"repo/labeled_final/{name}.csv").write_text(delimited(rows=[pair]), encoding="utf-8")
    monkeypatch.setattr(corpus, "download", lambda *_: Path("repo"))
    for source in ("repo", "google-research-datasets/paws"):
        assert load_corpus(source, UNNAMED).splits == {"train": PAIRS[:1], "valid": PAIRS[1:2], "test": PAIRS[2:]}


def test_the_published_paws_file(real_data):
    dropped = Counter()
    assert len(read_pairs(real_data / "paws/dev.tsv", UNNAMED, dropped)) == 3539 == 8000 - dropped["with label 0"]
