"""A corpus on disk gives what it gives in memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.data import spool
from keras_transformer_blocks.data.readers import sources
from keras_transformer_blocks.runs import token_cache
from keras_transformer_blocks.text import vocabulary
from tests.helpers import largest_file


@pytest.mark.parametrize(
    ("read", "content"),
    [
        (ktb.data.read_pairs, "a\tb\nc\td\n" * 20),
        (ktb.data.read_labeled, "text,label\n" + "a,b\nc,d\n" * 20),
        (ktb.data.read_conll, "a O\nb B-x\n\nc O\n" * 20),
    ],
)
def test_a_stream_has_the_lists_examples_each_time(tmp_path, monkeypatch, read, content):
    monkeypatch.setattr(spool, "_BLOCK_BYTES", 100)
    (path := tmp_path / "corpus").write_text(content)
    examples, stream = read(path), read(path, stream=True)
    path.unlink()
    assert len(stream) == len(examples)
    assert list(zip(stream, stream, strict=True)) == list(zip(examples, examples, strict=True))


@given(st.lists(st.text("ab ", max_size=30), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_streamed_text_is_whole_wherever_its_blocks_end(tmp_path, monkeypatch, lines, end):
    monkeypatch.setattr(sources, "_BLOCK", 3)
    monkeypatch.setattr(spool, "_PART_CHARACTERS", 7)
    (path := tmp_path / "text").write_bytes(end.join(["a", *lines, ""]).encode())
    stream, expected = ktb.data.read_text(path, stream=True), "\n".join(["a", *lines, ""])
    assert (str(stream), len(stream)) == (expected, len(expected))
    assert list(spool.parts_of(stream)) == list(spool.parts_of(expected))


@pytest.mark.parametrize("divider", ["\n", " "])
def test_a_text_has_the_same_ids_in_parts_as_whole(pairs, monkeypatch, divider):
    text = divider.join(source for source, _ in pairs[:100])
    task = ktb.tasks.TextGenerator.from_examples(text, hidden_dim=16, num_layers=1)

    def labels():
        batches = task.dataset([text, "", text], shuffle=False).as_numpy_iterator()
        return np.concatenate([labels for _, labels in batches])

    whole = labels()
    monkeypatch.setattr(spool, "_PART_CHARACTERS", 200)
    monkeypatch.setattr(token_cache, "_CHUNK_EXAMPLES", 3)
    assert (labels() == whole).all() and (whole == task.model.end_id).sum() == 3


def test_what_is_left_out_is_counted_over_all_chunks(translator, monkeypatch):
    monkeypatch.setattr(token_cache, "_CHUNK_EXAMPLES", 2)
    with pytest.warns(UserWarning, match="Left out 6 of 9 pairs") as caught:
        translator.dataset([("", "Hund"), ("", "Hund"), ("dog", "Hund")] * 3)
    assert len(caught) == 1


def test_the_tokenizer_learns_from_all_over_a_sorted_corpus(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MOST_CHARACTERS", 5000)
    texts = [word for word in ("first", "middle", "last") for _ in range(20_000)]
    tokenizer = ktb.text.SentencePieceTokenizer.train(iter(texts))
    assert tokenizer.tokenize(["first middle last"]).row_lengths() == [3]


def test_a_large_corpus_holds_out_a_thousand_sources_in_any_spelling():
    pairs = [(form.format(n), "b") for form in ("no {}", "No  {}") for n in range(90_000)]
    training, validation = ktb.data.hold_out(spool.Spool(pairs))
    held = {source.split()[1] for source, _ in validation}
    assert len(held) == 1000 and len(validation) == 2000 and len(training) == len(pairs) - 2000
    assert np.mean(list(map(int, held))) == pytest.approx(45_000, rel=0.1)


def test_a_full_temporary_folder_is_named():
    with pytest.raises(OSError, match="set TMPDIR"), largest_file(1000):
        spool.Spool(["text"] * 1000)
