import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests.helpers import SHARED, needs_shared

ROWS = [('He said "no", twice; why?', "007"), ("NA", "sehr schön"), ("a\u2028b", "NA")]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(folder, name, text, reader=ktb.data.read_labeled, **options):
    (folder / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return reader(folder / name, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "".join(f"{text}\t{label}\n" for text, label in ROWS)),
        ("a.tsv", table([("text", "label"), *ROWS], delimiter="\t")),
        ("a.csv.gz", table(ROWS)),
        (
            "a.txt",
            table([("Reviews",), (), ("id", "Label", "TEXT"), *((1, b, a) for a, b in ROWS)]),
        ),
        ("a.csv", "\ufeff" + table([("text", "label"), *ROWS, ("", "")], delimiter=";")),
        ("a.txt", "\n\n".join(json.dumps({"label": b, "text": a, "id": []}) for a, b in ROWS)),
    ],
)
def test_every_format_gives_the_same_examples(tmp_path, name, text):
    assert read(tmp_path, name, text) == ROWS


@given(st.lists(st.text('ab,;"\n\t é', min_size=1).map("x{}x".format), min_size=1, max_size=5))
def test_any_text_survives_csv(tmp_path, texts):
    rows = [(text, "yes") for text in texts]
    assert read(tmp_path, "a.csv", table([("text", "label"), *rows])) == rows


def test_incomplete_rows_are_counted(tmp_path):
    with pytest.warns(
        UserWarning, match=r"2 without a label \(first at line 3\), 1 without a text"
    ):
        assert read(tmp_path, "a.csv", "text,label\na,b\nc,\nd,\n,e\n") == [("a", "b")]


def test_other_columns_can_be_named_and_json_numbers_keep_their_digits(tmp_path):
    text = '{"review": 1.50, "stars": 0}\n{"review": "ok", "stars": true}'
    rows = read(tmp_path, "a.jsonl", text, columns=["review", "stars"])
    assert rows == [("1.50", "0"), ("ok", "true")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "sentence\tlabel\na\tb\n", r"line 1: .*\['sentence', 'label'\].*--columns"),
        ("a.csv", "opinion,stars\n" + "a,1\nb,2\n" * 10, "line 1: no other row has the label"),
        ("a.csv", "".join(f"{i % 2},text {i}\n" for i in range(20)), "seem swapped"),
        ("a.csv", "text,label\na, and b,c\n", "line 2: there are 3 columns"),
        ("a.csv", 'text,label\n"a,b\nc,d\n', "line 2: this is not valid CSV"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "a"\n', "line 2: JSON Lines needs"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}\n', "`label` must be one string"),
        ("a.jsonl", '{"text": "a"}\n', "no columns `text` and `label`"),
        ("a.csv", "text,label\n", "no text in"),
    ],
)
def test_bad_tables_are_named(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    "text",
    [
        "# id 7a\tdomain=en\n# _ O\nAda _ B-per\n\nruns _ O",
        "Word\tTag\n#\tO\nAda\tB-per\n\nruns\tO",
        "# id = 1\n#\tO\nAda\tB-per\n\t\n\nruns\tO",
        "-DOCSTART- -X- O\r\n\r\n#  SYM O\r\nAda NNP B-per \r\n\r\nruns VBZ O\r\n\r\n",
    ],
)
def test_conll_gives_words_and_labels(tmp_path, text):
    expected = [(["#", "Ada"], ["O", "B-per"]), (["runs"], ["O"])]
    assert read(tmp_path, "a.conll", text, ktb.data.read_conll) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tO\nb\n", "line 2: expected a word and its label"),
        ("a O\nb c O\n", "line 2: there are 3 columns"),
        ("a fine film\tgood\n", "whole texts"),
        ('{"tokens": ["EU"], "ner_tags": [3, 0]}', "line 1: .*equally long lists"),
        ('{"tokens": "EU", "ner_tags": "O"}', "line 1: .*equally long lists"),
        ("0\tAda\tB-per\n1\truns\tO", "line 1: the first column numbers the words.*--columns"),
        ("\n", "no text in"),
    ],
)
def test_bad_conll_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "a.conll", text, ktb.data.read_conll)


def test_conll_u_is_read_by_its_columns_without_contractions(tmp_path):
    rows = [("1-2", "zum", "_", "_"), ("1", "zu", "zu", "ADP"), ("2", "dem", "der", "DET")]
    text = "#\tsource\t[2009]\n" + table([(*row, *"______") for row in rows], delimiter="\t")
    sentences = read(tmp_path, "a", text, ktb.data.read_conll, columns=["2", "4"])
    assert sentences == [(["zu", "dem"], ["ADP", "DET"])]


@pytest.mark.release
@needs_shared
def test_real_files_have_their_published_sizes():
    splits, data = ("train", "dev", "test"), SHARED / "data"
    sentences = [len(ktb.data.read_conll(data / f"wnut17/{split}.conll")) for split in splits]
    reviews = [len(ktb.data.read_labeled(data / f"sst2/{split}.tsv")) for split in splits]
    assert sentences == [3394, 1009, 1287] and reviews == [6920, 872, 1821]
    assert len(ktb.data.read_text(data / "shakespeare/input.txt")) == 1_115_394
    terms = SHARED / "formats/tico19-terms.en-de.csv"
    assert len(ktb.data.read_pairs(terms, columns=["sourceString", "targetString"])) == 337
    with pytest.raises(ValueError, match=r"sourceString.*--columns"):
        ktb.data.read_pairs(terms, languages=["en", "de"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\nx,"a, b"\ny,\n'),
        ("a.tsv", "text\tlabel\nx\t['a', 'b']\ny\t[]\n"),
        ("a.tsv", "text\tlabels\nx\t{'b', 'a'}\ny\t()\n"),
        ("a.tsv", "x\ta|b\ny\t\n"),
        ("a.jsonl", '{"text": "x", "label": ["a", "b"]}\n{"text": "y", "label": []}'),
    ],
)
def test_a_cell_may_hold_several_labels_or_none(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    found = ktb.data.read_labeled(tmp_path / name, problem="multi_label")
    assert found == [("x", ["a", "b"]), ("y", [])]


def test_a_second_text_stays_with_its_row(tmp_path):
    rows = ['"b": "q", "label": 1.5', '"label": 2', '"b": "r"', '"label": -3, "b": "s"']
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"text": "t", {row}}}\n' for row in rows))
    with pytest.warns(UserWarning, match=r"read 2 and skipped .*1 without a second text"):
        found = ktb.data.read_labeled(path, pair_column="b", problem="regression")
    assert found == [(("t", "q"), 1.5), (("t", "s"), -3.0)]


@pytest.mark.parametrize(
    ("problem", "cell"),
    [("regression", "3 stars"), ("regression", "nan"), ("multi_label", "['a' 'b']")],
)
def test_a_label_of_the_wrong_form_is_named(tmp_path, problem, cell):
    (tmp_path / "a.tsv").write_text(f"text\tlabel\nx\t{cell}\n")
    with pytest.raises(ValueError, match=r"a\.tsv, line 2: .* is not a"):
        ktb.data.read_labeled(tmp_path / "a.tsv", problem=problem)


def test_what_would_be_dropped_or_learned_wrongly_is_named(tmp_path):
    (path := tmp_path / "a.tsv").write_text("review\tgenres\n" + "a\tx,y\nb\tx\nc\ty\n" * 10)
    with pytest.raises(ValueError, match="no other row has the label 'genres'"):
        ktb.data.read_labeled(path, problem="multi_label")
    path.write_text("text\ttext_pair\tlabel\na\tb\tx\n")
    assert ktb.data.read_labeled(path) == [(("a", "b"), "x")]
    assert ktb.data.read_labeled(path, columns=["text", "label"]) == [("a", "x")]
    (path := tmp_path / "a.jsonl").write_text('{"text":"a","label":null}\n{"text":"b","label":[]}')
    with pytest.warns(UserWarning, match="1 without a label"):
        assert ktb.data.read_labeled(path, problem="multi_label") == [("b", [])]
