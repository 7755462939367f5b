"""Headers, delimiters and quoting in TSV, CSV and JSON Lines."""

import csv
import json
import warnings

import pytest

import keras_transformer_blocks as ktb
from tests.data.readers import test_labeled
from tests.data.readers.test_labeled import table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PAIRS = [("007", "NA"), ('"Go," he said.', '„Geh“, sagte er; 5" weit.'), ("dog", "Hund")]


def read(folder, name, text, **options):
    return test_labeled.read(folder, name, text, ktb.data.read_pairs, **options)


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("title", [[], [("My corpus", ""), ("", ""), ()]])
@pytest.mark.parametrize(
    "header",
    [("Source", "TARGET"), ("src", "tgt"), ("en", "DE"), ("en_US", "de-DE"), ("eng", "Deutsch")],
)
def test_a_header_is_no_example(tmp_path, header, title, delimiter):
    assert read(tmp_path, "a.txt", table([*title, header, *PAIRS], delimiter=delimiter)) == PAIRS


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")])
@pytest.mark.parametrize(
    "pairs", [PAIRS, [("a\tb", "c"), ("d", "e")], [("a", "b\n\nc")], [("Hi, Al", "Tag")]]
)
def test_a_spreadsheets_quotes_are_removed(tmp_path, quoting, name, delimiter, pairs):
    assert read(tmp_path, name, table(pairs, delimiter=delimiter, quoting=quoting)) == pairs


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        [('"Hello"', "Hallo")],
        [('"Open', '12"'), ("b", "c")],
        [('"One.', "Eins."), ('Two."', "Zwei.")],
        [("a", '"Eins.'), ("b", 'Zwei."')],
        [('"', "a"), ("b", "c")],
        [("German", "Deutsch"), ("no", "no")],
    ],
)
def test_a_sentences_own_quotes_stay(tmp_path, pairs):
    warnings.filterwarnings("ignore", ".*1 copy of its source")
    assert read(tmp_path, "a.tsv", "\n".join(map("\t".join, pairs))) == pairs


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id\tTARGET\tsource\n7\tHund\tdog", {}),
        ("id,en,de\n7,dog,Hund", {}),
        ("fr;de-AT;en\nchien;Hund;dog", {"languages": ["EN", "de"]}),
        ("source,target\ndog,Hund", {"languages": ["en", "de"]}),
        ("Ein,Out\nHund,dog", {"columns": ["out", "ein"]}),
        ("1\tHund\t2\tdog", {"columns": ["4", "2"]}),
        ("de\ten\nHund\tdog", {"columns": ["2", "1"]}),
        ("dog\tHund\tCC-BY 2.0 (France) Attribution: tatoeba.org #1 (a) & #2 (b)", {}),
        ("sep=|\ndog|Hund", {}),
        ("dog|Hund", {"delimiter": "|"}),
        ("dog;Hund", {}),
        ('"source"\t"target"\t"note"\n"dog"\t"Hund"\tNA', {}),
        ('{"id": 1, "translation": {"en": "dog", "id": "Hund"}}', {"languages": ["en", "id"]}),
        ('{"id": 1, "translation": {"de": "Hund", "en": "dog"}}', {"languages": ["en", "de"]}),
        ('{ "deu": "Hund", "eng": "dog" }', {"languages": ["en", "de"]}),
        ('{"Target": "Hund", "source": "dog"}', {}),
    ],
)
def test_the_two_columns_are_found(tmp_path, text, options):
    assert read(tmp_path, "a.txt", text, **options) == [("dog", "Hund")]


def test_columns_that_name_each_rows_languages_are_no_header(tmp_path):
    text = "deu\teng\ta\tb\nfra\teng\tc\td"
    assert read(tmp_path, "a.json.tsv", text, columns=["3", "4"]) == [("a", "b"), ("c", "d")]


def test_a_stray_return_is_text(tmp_path):
    assert read(tmp_path, "a.csv", "source,target\na\rb,c\n") == [("a\rb", "c")]


def test_json_records_may_order_their_keys_differently(tmp_path):
    records = [{"source": "a", "target": "b"}, {"target": "d", "source": "c"}]
    assert read(tmp_path, "a", "\n".join(map(json.dumps, records))) == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Made\t2020\nsource\ttarget\na\tb", {}, r"1 above the header \(first at line 1"),
        ("My corpus\n\na\tb", {}, "1 with one cell above the table"),
        ("en\tde\na\tb\nen\tde", {}, r"1 that repeat the header \(first at line 3"),
        ('{"source": "a", "target": "b"}\n{"source": "c", "target": NaN}', {}, "without a target"),
        ('{"source": "a", "target": "b"}\n{"source": "c"}', {}, "without one of the two keys"),
    ],
)
def test_what_is_left_out_or_assumed_is_said(tmp_path, text, options, message):
    with pytest.warns(UserWarning, match=message):
        assert read(tmp_path, "a.txt", text, **options) == [("a", "b")]


def test_mixed_quoting_is_refused_unless_its_marks_are_said_to_be_text(tmp_path):
    text = '"a ""b"""\tc\n"d" e\tf'
    with pytest.raises(ValueError, match=r"line 1: a cell is quoted.*--delimiter tab"):
        read(tmp_path, "a.tsv", text)
    assert read(tmp_path, "a.tsv", text, delimiter="tab")[0] == ('"a ""b"""', "c")


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.tsv", "en\tde\tfr\na\tb\tc", {}, "line 1: .*--languages en de"),
        ("a.tsv", "en\tde\na\tb", {"languages": ["en", "fr"]}, "line 1: .*`fr`.*--languages en de"),
        ("a.tsv", "en\tpt-BR\tpt-PT\na\tb\tc", {"languages": ["en", "pt"]}, "not clear which"),
        ("a.csv", "source,target,Target\na,b,c", {}, "not clear which"),
        ("a.tsv", "input\toutput\na\tb", {}, "line 1: .*--columns A B.*--columns 1 2"),
        ("a.csv", "English sentence,German sentence\na,b", {}, "line 1: .*--columns A B"),
        ("a.csv", "Source (EN),Target (DE)\na,b", {}, "line 1: .*--columns A B"),
        ("a.csv", "0,1\na,b", {}, "line 1: .*--columns A B"),
        ("a.tsv", "source\tQuelle\na\tb", {}, "line 1: .*--columns 1 2"),
        ("a.tsv", "1\ta\t2\tb", {}, "line 1: there are 4 columns.*--columns A B.*numbers"),
        ("a.tsv", "1\ta\tb\n2\ta\tb\tc", {"columns": ["2", "3"]}, "line 2: there are 4 columns"),
        ("a.tsv", "a\tb", {"columns": ["1", "3"]}, "line 1: .*before column 3"),
        ("a.tsv", "a\tb", {"columns": [1, 2]}, "two different strings"),
        ("a.tsv", "deu\teng\ta\tb\ndeu\teng\tc\td", {}, "line 1: there are 4 columns"),
        ("a.csv", "x,y,text\nen,de,a\nen,de,b", {"languages": ["en", "de"]}, "line 1: .*--columns"),
        ("a.jsonl", "{}", {"delimiter": ","}, "not for JSON Lines"),
        ("a.tsv", "a\tb", {"encoding": "locale"}, "no text encoding"),
        ("a.csv", "1,5;2", {}, "line 1: .*--delimiter"),
        ("a.txt", "Hello, Al.\nBye, Al.", {}, "line 1: there is no tab"),
        ("a.jsonl", '{"translation": {"de": "a", "en": "b"}}', {}, "line 1: .*--languages de en"),
        ("a.jsonl", '{"source": "\\ud83d", "target": "b"}', {}, "line 1: .*half of a character"),
        ("a.jsonl", "[" * 100_000, {}, "line 1: JSON Lines needs"),
        ("a.tsv", "a\tb", {"languages": "en"}, "two different strings"),
        ("a.tsv", "a\tb", {"delimiter": "||"}, "one character"),
    ],
)
def test_an_unclear_table_is_refused_with_the_remedy(tmp_path, name, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, text, **options)
