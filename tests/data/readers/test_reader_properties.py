"""What a standard writer wrote is read back as it was. Any other bytes give a clear error."""

import gzip
import json
from xml.sax.saxutils import escape

import polib
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests.data.readers.test_labeled import table
from tests.data.readers.test_localization import catalog, unit, xliff
from tests.data.readers.test_pairs import zipped
from tests.data.readers.test_tmx import memory

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
thorough = settings(max_examples=150)
PRESERVE = 'xml:space="preserve"'
HEADER = ("source", "target")


def pairs_of(alphabet):
    cell = st.text(f"0a,;\"'\\<&{{é犬\u2028 {alphabet}", max_size=6).map(str.strip).filter(bool)
    return st.lists(st.tuples(cell, cell), min_size=1, max_size=4)


WRITERS = {
    "tsv": lambda pairs: table([HEADER, *pairs], delimiter="\t", lineterminator="\n"),
    "csv": lambda pairs: table([HEADER, *pairs], lineterminator="\n"),
    "txt": lambda pairs: table([HEADER, *pairs], delimiter=";", lineterminator="\n"),
    "jsonl": lambda pairs: "\n".join(
        json.dumps(dict(zip(HEADER, pair, strict=True)), ensure_ascii=False) for pair in pairs
    ),
    "json": lambda pairs: json.dumps([dict(zip(HEADER, pair, strict=True)) for pair in pairs]),
    "xlf": lambda pairs: xliff(*(unit(escape(a), escape(b), PRESERVE) for a, b in pairs)),
    "po": lambda pairs: catalog(*(polib.POEntry(msgid=a, msgstr=b) for a, b in pairs)),
    "tmx": lambda pairs: memory(*([("en", escape(a)), ("de", escape(b))] for a, b in pairs)),
}


@st.composite
def savers(draw):
    end = draw(st.sampled_from(["\n", "\r\n"]))
    codec = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    pack = draw(st.sampled_from([bytes, gzip.compress, lambda data: zipped({"a": data})]))
    return lambda text: pack(text.replace("\n", end).encode(codec))


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("form", WRITERS)
@thorough
@given(pairs=pairs_of("\t\n"), save=savers())
def test_pairs_come_back_from_each_format(tmp_path, form, pairs, save):
    assert ktb.data.read_pairs(saved(tmp_path, f"a.{form}", save(WRITERS[form](pairs)))) == pairs


@thorough
@given(pairs=pairs_of("\t\x0c\x85"), save=savers())
def test_pairs_come_back_from_aligned_files(tmp_path, pairs, save):
    assume(not all("\t" in text for pair in pairs for text in pair))  # which are two tables
    sides = zip("ab", zip(*pairs, strict=True), strict=True)
    paths = [saved(tmp_path, name, save("\n".join(lines))) for name, lines in sides]
    assert ktb.data.read_pairs(*paths) == pairs


@thorough
@given(sentences=st.lists(pairs_of("#"), min_size=1, max_size=3), save=savers())
def test_words_and_labels_come_back_from_conll(tmp_path, sentences, save):
    sentences = [[(a.replace(" ", ""), b) for a, b in each] for each in sentences]
    text = "\n\n".join("\n".join(map("\t".join, each)) for each in sentences)
    expected = [tuple(map(list, zip(*each, strict=True))) for each in sentences]
    assert ktb.data.read_conll(saved(tmp_path, "a", save(text))) == expected


PIECES = b'\t|\n|\r|,|;|"| |a|\xc3\xa4|\xe4|\0|\xff\xfe|en|de|source|target|text|label'.split(b"|")
PIECES += [b"{", b"}", b":", b"<tmx>", b"<tu>", b"&a;", b"sep="]
SAMPLES = [write([("a", "b"), ('c"', "é")]).encode() for write in WRITERS.values()]


@st.composite
def damaged(draw):
    content = draw(st.sampled_from([*SAMPLES, gzip.compress(SAMPLES[0], mtime=0)]))
    content = zipped({"a.tsv": content}) if draw(st.booleans()) else content
    start = draw(st.integers(0, len(content)))
    patch = draw(st.binary(min_size=1, max_size=3))
    return content[:start] + patch + content[start + len(patch) :]


@pytest.mark.parametrize("reader", [name for name in ktb.data.__all__ if name.startswith("read_")])
@settings(max_examples=400)
@given(
    content=st.binary() | st.lists(st.sampled_from(PIECES)).map(b"".join) | damaged(),
    form=st.sampled_from(list(WRITERS)),
)
def test_any_bytes_give_examples_or_an_error_that_names_the_file(tmp_path, reader, content, form):
    path = saved(tmp_path, f"a.{form}", content)
    try:
        examples = getattr(ktb.data, reader)(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert examples and all(part for example in examples for part in example)
        json.dumps(examples, ensure_ascii=False).encode()
