"""Windows hold every token of a text, and each token is found again where it has most context."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.text import windows as module
from keras_transformer_blocks.text.ragged import rows_joined
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.windows import Reader, map_places

FIRST_ID = 100


def numbered(reader, lengths):
    """The windows of texts whose ids count up, and each token's place in them."""
    ids = tf.RaggedTensor.from_row_lengths(FIRST_ID + tf.range(sum(lengths)), np.array(lengths))
    windows = reader.of_ids(ids, tf.zeros([len(lengths)], tf.bool))
    positions = tf.ragged.range(ids.row_lengths())
    return ids, windows, reader.places(windows, positions.value_rowids(), positions.values)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=4), st.integers(2, 20), st.integers(1, 30))
def test_each_token_is_read_where_it_has_most_context(tokenizer, lengths, longest, passage):
    room = longest - tokenizer.frame_size
    size = min(room, passage)
    ids, windows, places = numbered(Reader(tokenizer, longest, passage_length=passage), lengths)
    assert not windows.was_cut.numpy().any() and max(windows.ids.row_lengths()) <= longest
    inner = [row[:-1] for row in windows.ids.to_list()]
    for token, (window, column) in zip(ids.values.numpy(), places.numpy(), strict=True):
        assert inner[window][column] == token
        context = [min(token - row[0], row[-1] - token) for row in inner if token in row]
        assert min(column, len(inner[window]) - 1 - column) == max(context)
    for length, starts in zip(lengths, windows.starts.to_list(), strict=True):
        assert (len(starts) == 1) == (length <= room) and len(starts) <= 1 + 4 * length / (3 * size)
        assert all(np.diff(starts) <= size - size // 4)


def test_slices_give_the_same_in_a_graph_and_outside(tokenizer, monkeypatch):
    monkeypatch.setattr(module, "_TOKENS_AT_ONCE", 20)
    ids, windows, places = numbered(Reader(tokenizer, 8), [3, 0, 40, 0, 9])

    def read(places):
        return map_places(windows, places, lambda ids, at: [tf.gather_nd(ids.to_tensor(), at)])[0]

    for run in (read, tf.function(read, autograph=False)):
        assert run(places).numpy().tolist() == ids.values.numpy().tolist()
        assert run(places[:0]).shape == (0,)


def test_both_texts_of_a_pair_are_read_and_a_short_one_is_in_each_window(tokenizer, pairs):
    long, other = (" ".join(side) for side in zip(*pairs[:9], strict=True))
    firsts, seconds = ["a dog", long, long, ""], [long, "a dog", other, long]
    windows = Reader(tokenizer, 24).of_pairs(as_strings(firsts), as_strings(seconds))
    ids, types = (rows_joined(windows.starts, x).numpy() for x in (windows.ids, windows.types))
    assert max(windows.ids.row_lengths()) == 24 and not windows.was_cut.numpy().any()
    for row, pair in enumerate(zip(firsts, seconds, strict=True)):
        for side, (text, own) in enumerate(zip(pair, tokenizer.encode(pair), strict=True)):
            read = ids[row][types[row] == side].tolist()
            assert set(read) == {*own, tokenizer.end_id}
            if text == "a dog":
                assert read == [*own, tokenizer.end_id] * len(windows.starts[row])


def test_only_a_pair_that_does_not_fit_is_read_in_shorter_passages(tokenizer):
    texts = as_strings(["dog"] * 2), as_strings(["dog " * 20, "dog " * 30])
    fitting, *passages = Reader(tokenizer, 24, passage_length=8).of_pairs(*texts).ids.row_lengths()
    assert fitting == 23 and passages == [11] * 5


def test_each_window_begins_with_the_prefix(tokenizer):
    windows = Reader(tokenizer, 12).of_texts(as_strings(["a dog " * 20, ""]), prefix="The king")
    *rows, empty = tokenizer.decode(windows.ids.to_list())
    assert len(rows) > 2 and all(row.startswith("The king ") for row in rows) and empty == ""


def test_only_a_limit_or_a_choice_cuts_a_text(tokenizer):
    texts = as_strings(["a dog", "a dog " * 20])
    for reader in (Reader(tokenizer, 8, is_whole=False), Reader(tokenizer, 8, most_bytes=50)):
        assert reader.of_texts(texts).was_cut.numpy().tolist() == [False, True]
