"""JSON, Parquet and workbooks, for each kind of example."""

import datetime
import json
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_transformer_blocks as ktb

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TEXTS = ['007 "a",\nb', "NA", "犬 🐕"]


def as_json(path, records):
    path.write_text(json.dumps(records, indent=1))


def as_json_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))


def as_parquet(path, records, features=None):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(records, metadata=metadata), path, row_group_size=2)


def as_workbook(path, records=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in (sheets or {"a": [records[0], *map(dict.values, records)]}).items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    book.save(path)


RECORDS = {"json": as_json, "jsonl": as_json_lines, "parquet": as_parquet}
WRITERS = {**RECORDS, "xlsx": as_workbook}


def saved(folder, form, records):
    WRITERS[form](path := folder / f"a.{form}", records)
    return path


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_gives_pairs_labels_and_texts(tmp_path, form):
    records = [{"id": 1, "target": "b", "source": t, "text": t, "label": 0} for t in TEXTS]
    path = saved(tmp_path, form, records)
    assert ktb.data.read_pairs(path) == [(text, "b") for text in TEXTS]
    assert ktb.data.read_labeled(path) == [(text, "0") for text in TEXTS]
    assert ktb.data.read_documents(path) == TEXTS
    assert ktb.data.read_documents(path, column="target") == ["b"] * 3
    with pytest.raises(ValueError, match=r"no column `body` among \['id', .*--column"):
        ktb.data.read_documents(path, column="body")
    assert ktb.data.read_labeled(path.rename(tmp_path / "no ending"))[1] == ("NA", "0")


@pytest.mark.parametrize("form", RECORDS)
def test_nested_languages_and_lists_of_words(tmp_path, form):
    record = {"id": "1", "translation": {"de": "Hund", "en": "dog"}}
    path = saved(tmp_path, form, [{**record, "tokens": ["Ada", "1"], "ner_tags": ["B-x", "O"]}])
    assert ktb.data.read_pairs(path, languages=["en", "de"]) == [("dog", "Hund")]
    assert ktb.data.read_conll(path) == [(["Ada", "1"], ["B-x", "O"])]
    with pytest.raises(ValueError, match="--languages de en"):
        ktb.data.read_pairs(path)


def test_parquet_classes_have_their_names(tmp_path):
    classes = {"_type": "ClassLabel", "names": ["O", "B-x"]}
    records = [{"text": "a", "label": n, "tokens": ["a"], "ner_tags": [1]} for n in (1, -1)]
    features = {"label": classes, "ner_tags": {"_type": "Sequence", "feature": classes}}
    as_parquet(path := tmp_path / "a.parquet", records, features)
    assert ktb.data.read_conll(path, columns=["tokens", "ner_tags"]) == [(["a"], ["B-x"])] * 2
    with pytest.warns(UserWarning, match=r"1 without a label \(first at record 2"):
        assert ktb.data.read_labeled(path) == [("a", "B-x")]


def test_parquet_shards_are_one_table(tmp_path):
    paths = [tmp_path / f"train-{number}.parquet" for number in "01"]
    for path in paths:
        as_parquet(path, [{"source": path.stem, "target": "b"}])
    assert ktb.data.read_pairs(*paths) == [("train-0", "b"), ("train-1", "b")]


def test_a_sheet_is_named_where_there_are_several(tmp_path):
    train = [["My corpus"], [], ["en", "de"], [5, datetime.date(2024, 1, 2)], [True, "#N/A"]]
    as_workbook(path := tmp_path / "a.xlsx", Train=train, Test=[["a", "b"]])
    with pytest.raises(ValueError, match=r"\['Train', 'Test'\].*a.xlsx/Train"):
        ktb.data.read_pairs(path)
    assert ktb.data.read_pairs(path / "Test") == [("a", "b")]
    with pytest.warns(UserWarning, match=r"1 without a target \(first at row 5"):
        assert ktb.data.read_pairs(path / "Train") == [("5", "2024-01-02")]


def test_a_sheet_past_the_limit_is_refused(tmp_path):
    as_workbook(path := tmp_path / "a.xlsx", a=[["a", "b"], ["c"] * 1025])
    with pytest.raises(ValueError, match=r"row 2: .*1,024 columns"):
        ktb.data.read_pairs(path)


@pytest.mark.parametrize("form", ["json", "parquet", "xlsx"])
def test_a_file_that_is_cut_short_is_named(tmp_path, form):
    path = saved(tmp_path, form, [{"source": "a", "target": "b"}])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=rf"a.{form} (cannot be read|is not valid JSON)"):
        ktb.data.read_pairs(path)


@pytest.mark.parametrize(("form", "package"), [("parquet", "pyarrow"), ("xlsx", "openpyxl")])
def test_a_missing_package_names_its_extra(tmp_path, monkeypatch, form, package):
    path = saved(tmp_path, form, [{"text": "a"}])
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"needs {package}.*\[tables\]"):
        ktb.data.read_documents(path)


def test_a_csv_gives_its_texts_and_plain_text_stays_whole(tmp_path):
    (path := tmp_path / "a.csv").write_text('id,Text\n1,"a, b"\n2,c\n')
    assert ktb.data.read_documents(path) == ["a, b", "c"]
    assert ktb.data.read_documents(path.rename(tmp_path / "a.txt")) == ['id,Text\n1,"a, b"\n2,c\n']
    path.write_text("id,body\n1,a\n")
    with pytest.raises(ValueError, match=r"no column `text`.*--column.*name it \.txt"):
        ktb.data.read_documents(path)
    path.write_text("text\nHello, world\nBye")
    with pytest.raises(ValueError, match="line 2: there are 2 columns, not 1"):
        ktb.data.read_documents(path)
    assert ktb.data.read_text(path) == "text\nHello, world\nBye"


def test_json_rows_are_a_table(tmp_path):
    for rows in ('[["target", "source"], ["b", 1]]', '[[1, "b"]]'):
        (path := tmp_path / "a.json").write_text(rows)
        assert ktb.data.read_pairs(path) == [("1", "b")]


def test_lines_that_begin_with_an_array_are_text(tmp_path):
    (path := tmp_path / "a.txt").write_text('[{"call": 1}]\tone\n[{"call": 2}]\ttwo')
    assert ktb.data.read_pairs(path) == [('[{"call": 1}]', "one"), ('[{"call": 2}]', "two")]


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    as_workbook(path := tmp_path / "a.xlsx", notes=[["From May"]], words=[["dog", "Hund"]])
    with pytest.warns(UserWarning, match=r"only \['words'\] is read"):
        assert ktb.data.read_pairs(path) == [("dog", "Hund")]


def test_a_first_record_may_lack_its_translation(tmp_path):
    records = [{"translation": None}, {"translation": {"en": "dog", "de": "Hund"}}]
    with pytest.warns(UserWarning, match="skipped 1"):
        pairs = ktb.data.read_pairs(saved(tmp_path, "parquet", records), languages=["en", "de"])
    assert pairs == [("dog", "Hund")]
