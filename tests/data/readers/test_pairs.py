import bz2
import gzip
import io
import lzma
import os
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.data.splitting import hold_out
from tests.helpers import SHARED, needs_shared

PAIRS = [("007", "NA"), ('"Go," he said.', "„Geh“, sagte er."), ("a\u2028b\x0cc", "Müller\x85x")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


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
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: zipped({"data/a.txt": text, "README": "x", "__MACOSX/._a.txt": "x"}),
        lambda text: zipped({"a.txt.gz": gzip.compress(text.encode())}),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r\r\n").encode(),
        lambda text: text.replace("\n", "\n\ufeff").encode(),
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
    counts = r"read 2 and skipped 2 without a source \(first at line 2\), 1 without a target"
    with pytest.warns(UserWarning, match=counts):
        pairs = read(tmp_path, "a\tb\n\n\n \nc\nd\n", "w\nx\n\ny\n\nz\n")
    assert pairs == [("a\tb", "w"), ("d", "z")]


def test_two_tables_are_not_read_as_aligned_files(tmp_path):
    with pytest.raises(ValueError, match="two tables"):
        read(tmp_path, TSV, TSV)


def test_an_encoding_can_be_named(tmp_path):
    assert read(tmp_path, "door\tдверь".encode("cp1251"), encoding="cp1251") == [("door", "дверь")]


def test_a_named_encoding_wins_over_bytes_that_are_valid_utf8(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("学校\n小说".encode("gbk"))
    assert ktb.data.read_text(path, encoding="gbk") == "学校\n小说"


def test_each_file_has_its_own_encoding_unless_one_is_named(tmp_path):
    with pytest.warns(UserWarning, match="second.txt is not valid UTF-8.*Windows-1251.*дверь"):
        assert read(tmp_path, "it’s", "это дверь".encode("cp1251")) == [("it’s", "это дверь")]
    assert read(tmp_path, "犬\t狗狗狗".encode("utf-16-le")) == [("犬", "狗狗狗")]


def test_a_line_in_another_encoding_is_found(tmp_path):
    good, bad = "a\tTür\n".encode(), "b\tTür".encode("cp1252")
    with pytest.raises(ValueError, match=r"line 9001: the text is not utf-8.*--encoding"):
        read(tmp_path, good * 9000 + bad)
    with pytest.raises(ValueError, match="line 101: the text is not utf-8"):
        read(tmp_path, good * 100 + bad)
    with pytest.warns(UserWarning, match="not valid UTF-8.*TÃ¼r.*--encoding"):
        read(tmp_path, good + bad)
    with pytest.raises(ValueError, match="line 2: the text is not utf-8"):
        read(tmp_path, good + bad, encoding="utf-8")


def test_languages_order_files_that_are_named_for_them(tmp_path):
    paths = [tmp_path / "a.en.txt", tmp_path / "de.txt"]
    for path, text in zip(paths, ["dog", "Hund"], strict=True):
        path.write_text(text)
    assert ktb.data.read_pairs(*paths, languages=["de", "en"]) == [("Hund", "dog")]
    with pytest.raises(ValueError, match="does not fit the names"):
        ktb.data.read_pairs(*paths, languages=["en", "fr"])


def test_windows_1252_is_read_with_a_word_to_judge_by(tmp_path):
    pairs = [("Fun – 5 €", "„Spaß“"), ("sweet", "süß“ Tür")]  # `ß“` alone is valid UTF-8
    with pytest.warns(UserWarning, match="Windows-1252.*Spaß"):
        assert read(tmp_path, "\n".join(map("\t".join, pairs)).encode("cp1252")) == pairs


def test_lines_and_characters_survive_the_borders_of_blocks(tmp_path, monkeypatch):
    for size in range(5, 12):
        monkeypatch.setattr("keras_transformer_blocks.data.readers.sources._BLOCK", size)
        assert read(tmp_path, TSV.replace("\n", "\r\n").encode("utf-16")) == PAIRS
        assert read(tmp_path, TSV.replace("\n", "\r\n")) == PAIRS


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(TSV.encode()))
    os.close(writing)
    assert ktb.data.read_pairs(f"/dev/fd/{reading}") == PAIRS
    os.close(reading)


def test_files_in_an_archive_are_chosen_by_name_or_language(tmp_path):
    path = tmp_path / "opus.zip"
    path.write_bytes(zipped({"a.de-en.de": "Hund", "a.de-en.en": "dog", "a.xml": "<x/>"}))
    assert ktb.data.read_pairs(path, languages=["en", "de"]) == [("dog", "Hund")]
    assert ktb.data.read_pairs(path / "a.de-en.de", path / "a.de-en.en") == [("Hund", "dog")]
    with pytest.raises(ValueError, match=r"several files.*opus.zip/a.de-en.de"):
        ktb.data.read_pairs(path)
    with pytest.raises(ValueError, match="has no file 'b'"):
        ktb.data.read_pairs(path / "b")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["a\nb\nc\n", "x\ny\n"], "first.txt has 3 lines but .*second.txt has 2"),
        (["a\tx\nb\n"], "first.txt, line 2: there is no tab"),
        (["a\tx\n\nb\ty\tz\n"], "line 3: there are 3 columns"),
        (["a\tb\nc\0\td"], "line 2: there is a NUL"),
        (["a\tb\n" + "c" * 10_000_001], "line 2: it has more than 10,000,000 characters"),
        ([gzip.compress(b"a\tb\n" * 99)[:-9]], "damaged or incomplete"),
        ([b"PK\x03\x04"], "damaged or incomplete"),
        ([zipped({"[Content_Types].xml": ""})], "workbook"),
        (["<tmx/>", "<tmx/>"], "TMX or JSON Lines file alone"),
        (['{"a": 1}', '{"a": 2}'], "TMX or JSON Lines file alone"),
        ([lzma.compress(b"a\tb\n" * 99)[:-9]], "damaged or incomplete"),
        ([b"\x28\xb5\x2f\xfd"], "Zstandard"),
        (["a\n\n", "\nb\n"], "no complete example"),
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


@pytest.mark.release
@needs_shared
def test_real_corpora_have_their_published_sizes():
    folder = SHARED / "data" / "multi30k"
    pairs = ktb.data.read_pairs(folder / "train.en.gz", folder / "train.de.gz")
    assert len(pairs) == 29_000 and all(source and target for source, target in pairs)
    pairs = ktb.data.read_pairs(SHARED / "data" / "tatoeba" / "deu-eng.zip")
    assert len(pairs) == 169_197 and pairs[1] == ("Hi.", "Grüß Gott!")
