import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.data.splitting import hold_out
from tests.helpers import SHARED, needs_shared

PAIRS = [("007", "NA"), ('"Go," he said.', "„Geh“, sagte er."), ("a\u2028b\x0cc", "Müller\x85x")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def read(folder, *contents, **options):
    paths = [folder / name for name in ("first.txt", "second.txt")[: len(contents)]]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ktb.data.read_pairs(*paths, **options)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.rstrip("\n").encode(),
        lambda text: (text + "\n\n").encode(),
    ],
)
def test_files_read_the_same_however_they_were_saved(tmp_path, save):
    sources, targets = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
    assert read(tmp_path, save(TSV)) == PAIRS
    assert read(tmp_path, save(sources), targets) == PAIRS


def test_a_blank_line_or_a_tab_does_not_shift_aligned_files(tmp_path):
    assert read(tmp_path, "a\tb\n\nc\n", "x\ny\nz\n") == [("a\tb", "x"), ("", "y"), ("c", "z")]


def test_two_tsv_files_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="two TSV files"):
        read(tmp_path, TSV, TSV)


def test_a_header_chooses_the_columns(tmp_path):
    assert read(tmp_path, f"Source\tTarget\n{TSV}") == PAIRS
    assert read(tmp_path, "My corpus\n\nid\tTARGET\tsource\n7\tHund\tdog\n") == [("dog", "Hund")]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_quotes_are_removed(tmp_path, quoting):
    with open(tmp_path / "sheet.tsv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t", quoting=quoting).writerows(PAIRS)
    assert ktb.data.read_pairs(tmp_path / "sheet.tsv") == PAIRS


def test_a_sentences_own_quotes_stay(tmp_path):
    assert read(tmp_path, '"Hello"\tHallo\n') == [('"Hello"', "Hallo")]
    assert read(tmp_path, '"Open\t12"\nb\tc\n') == [('"Open', '12"'), ("b", "c")]


def test_an_encoding_can_be_named(tmp_path):
    assert read(tmp_path, "door\tTür".encode("cp1252"), encoding="cp1252") == [("door", "Tür")]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["a\nb\nc\n", "x\ny\n"], "first.txt has 3 lines but .*second.txt has 2"),
        (["a\tx\nb\n"], "first.txt, line 2: there is no tab"),
        (["a\tx\n\nb\ty\tz\n"], "line 3: there are 3 columns"),
        (["a\tb\ndoor\tTür".encode("cp1252")], "line 2: the text is not utf-8.*--encoding"),
        (["a\tb".encode("utf-16-le")], "--encoding utf-16-le"),
        ([gzip.compress(b"a\tb\n" * 99)[:-9]], "damaged gzip"),
        ([b"PK\x03\x04"], "zip archive"),
        (["\n"], "no text in"),
        ([], "got 0 files"),
    ],
)
def test_bad_files_are_named(tmp_path, contents, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, *contents)


@given(st.lists(st.tuples(st.integers(0, 200).map(str), st.text(max_size=2)), min_size=60))
def test_holding_out_loses_nothing_and_shares_no_source(pairs):
    training, validation = hold_out(pairs)
    assert sorted(training + validation) == sorted(pairs)
    assert not dict(training).keys() & dict(validation).keys()
    assert len(dict(validation)) == len(dict(pairs)) // 20


@needs_shared
def test_reads_multi30k():
    folder = SHARED / "data" / "multi30k"
    pairs = ktb.data.read_pairs(folder / "train.en.gz", folder / "train.de.gz")
    assert len(pairs) == 29_000 and all(source and target for source, target in pairs)
