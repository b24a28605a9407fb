import csv
import gzip
import io
import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kit import words

from imgflow import UserError
from imgflow.text.corpus import load_corpus
from imgflow.text.settings import TextData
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
    "array.json": json.dumps([{"src": s, "trg": t} for s, t in PAIRS], indent=2),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "packed.JSON.gz": gzip.compress(json.dumps([{"src": s, "trg": t} for s, t in PAIRS]).encode()),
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
        ("a.json", '[{"src": "a", "trg": "b"}, 3]', "Item 2"),
        ("a.json", '[{"src": "a", "trg": "b"}', "not valid JSON"),
        ("a.csv.gz", gzip.compress(b"src,trg\na,b\n")[:-5], "cut short"),
        ("a.xlsx", "PK", "Save it as"),
    ],
    ids=range(13),
)
def test_an_ambiguous_table_names_the_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


@pytest.mark.parametrize("separator", ",;\t")
def test_stray_quotation_marks_fuse_no_rows(separator):
    pairs = [('"Open it', "one"), ("b", "two"), ('It is 5"', "three"), ("d", "four")]
    Path("a.csv").write_text(f"src{separator}trg{separator}note\n" + "\n".join(map(separator.join, pairs)))
    with pytest.raises(UserError, match=r"Lines 2 to 4.*data\.quoted=false.*data\.quoted=true"):
        read_pairs(Path("a.csv"), UNNAMED, Counter())
    assert read_pairs(Path("a.csv"), UNNAMED, Counter(), quoted=False) == pairs
    assert len(read_pairs(Path("a.csv"), UNNAMED, Counter(), quoted=True)) == 2


def test_prose_of_several_lines_is_one_cell():
    assert read("a.csv", delimited(rows=[("Yes, 1,000\nor so, I think", "b")])) == [("Yes, 1,000 or so, I think", "b")]


def labelled(labels, **options):
    rows = [(f"s{i}", f"t{i}", label) for i, label in enumerate(labels)]
    Path("d").mkdir(exist_ok=True)
    Path("d/train.csv").write_text(delimited(header=("src", "trg", "label"), rows=rows))
    Path("d/dev.csv").write_text(delimited(rows=[("a", "b")]))
    return [labels[int(pair.source[1:])] for pair in load_corpus(TextData("d", **options)).train]


@pytest.mark.parametrize("labels", ["0 1", "0,0 1.0E+00", "FALSE TRUE", "no Yes", "-1 1", "not_duplicate duplicate"])
def test_only_paraphrases_are_used(labels):
    assert labelled(labels.split()) == labels.split()[1:]


@pytest.mark.parametrize("odd", ["n/a", "2", "0.5", "l", ""])
def test_an_odd_label_never_turns_the_filter_off(odd):
    with pytest.raises(UserError, match=r"data\.label_filter=true.*data\.label_filter=false"):
        labelled(["0", "1", odd])
    assert labelled(["0", "1", odd], label_filter=True) == ["1"]
    assert labelled(["0", "1", odd], label_filter=False) == ["0", "1", odd]


def test_labels_of_another_kind_are_mentioned(capsys):
    assert labelled(["sport", "news"]) == ["sport", "news"] and "every row is used" in capsys.readouterr().err


def split(rows, **options):
    Path("a.csv").write_text(delimited(rows=rows), encoding="utf-8")
    return load_corpus(TextData("a.csv", **options)).splits


def test_without_groups_a_lone_file_is_split_by_its_sources():
    splits = split([(f"s{i // 2}", f"t{i}") for i in range(200)], group_duplicates=False)
    assert {name: len(pairs) for name, pairs in splits.items()} == {"train": 182, "valid": 10, "test": 8}
    assert sum(len({pair.source for pair in pairs}) for pairs in splits.values()) == 100


LINKED = {
    "chain": [("a #", "b #"), ("b #", "c #"), ("c #", "d #")],
    "reversed": [("a #", "b #"), ("b #", "a #")],
    "one target": [("a #", "c #"), ("b #", "c #")],
    "spelling": [("Isn't café # good?", "a #"), ("is nt CAFE #, good", "b #")],
    "a word changed": [("# so how do I learn to swim #", "a #"), ("# so how can I learn to swim #", "b #")],
    "a word added": [("# so how do I learn to swim #", "a #"), ("# so how do I learn to swim fast #", "b #")],
}


@pytest.mark.parametrize("link", LINKED)
def test_linked_pairs_stay_on_one_side_whatever_their_order(link):
    topics = {tuple(text.replace("#", str(i)) for text in pair): i for i in range(200) for pair in LINKED[link]}
    splits = split(list(topics))
    assert [len({topics[pair] for pair in pairs}) for pairs in splits.values()] == [180, 10, 10]
    assert set(split(list(topics)[::-1])["valid"]) == set(splits["valid"])


def test_pairs_that_are_all_linked():
    rows = [(f"s{i}", "the same") for i in range(40)]
    with pytest.raises(UserError, match=r"data\.group_duplicates=false"):
        split(rows)
    assert len(split(rows, group_duplicates=False)["valid"]) == 2


def test_a_column_of_splits():
    rows = [("a", "b", "train"), ("c", "d", "Dev"), ("e", "f", "test"), ("g", "h", "extra")]
    Path("a.csv").write_text(delimited(header=("src", "trg", "split"), rows=rows))
    corpus = load_corpus(TextData("a.csv"))
    assert corpus.splits == {"train": [("a", "b")], "valid": [("c", "d")], "test": [("e", "f")]}
    assert "1 dropped of another split" in corpus.summary(1, 0, 0)


@pytest.fixture
def own_splits(text_settings):
    Path("d").mkdir()
    tables = {"train": [("ba be", "ca")] * 20, "dev": [("CA!", "da"), ("fa", "fe")], "test": [("ga", "ge")], "more": []}
    for name, rows in tables.items():
        Path(f"d/{name}.csv").write_text(delimited(rows=rows))
    return ["recipe=text_small", *words(text_settings | {"data.source": "d", "data.limit": 19})]


def test_overlap_and_unread_files_are_reported(cli, own_splits):
    shown = cli("prepare", *own_splits).out
    assert "cut to fit; 1 validation pairs share a sentence, or nearly, with training; ignored: more.csv" in shown


@pytest.mark.parametrize("name", ["train", "dev", "test"])
def test_eval_refuses_changed_data(cli, own_splits, name):
    cli("train", *own_splits, "run_dir=run")
    cli("eval", "run")
    Path(f"d/{name}.csv").write_text(delimited(rows=[("ha", "he")]))
    assert "has changed" in cli("eval", "run", status=2).err
    cli("eval", "run", "reference=d")


def test_unknown_tokens_are_counted_and_many_are_refused(cli, own_splits):
    Path("d/train.csv").write_text(delimited(rows=[("ba ሰላም", "ca ce")]), encoding="utf-8")
    assert "25% of the data's tokens" in cli("prepare", *own_splits, status=2).err
    assert "25% of the tokens are unknown" in cli("train", *own_splits, "data.max_unknown=1", "run_dir=run").err
    Path("in.txt").write_text("ba ሰላም", encoding="utf-8")
    assert "50% of the tokens of in.txt" in cli("sample", "run", "input=in.txt", "out=out.txt").err


def test_the_published_paws_file(real_data):
    dropped = Counter()
    assert len(read_pairs(real_data / "paws/dev.tsv", UNNAMED, dropped)) == 3539 == 8000 - dropped["with label 0"]
