import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.text import ragged
from keras_transformer_blocks.translation.sentences import split_sentences
from tests.pretrained.agreement import CHECKPOINTS


@given(st.lists(st.lists(st.binary(max_size=3), max_size=3), max_size=4))
def test_rows_are_numbered_and_joined_as_in_python(lists):
    values = tf.constant([each for row in lists for each in row], tf.string)
    rows = tf.RaggedTensor.from_row_lengths(values, tf.constant([*map(len, lists)], tf.int64))
    assert ragged.row_of_each(rows).numpy().tolist() == [
        index for index, row in enumerate(lists) for _ in row
    ]
    assert ragged.as_texts(rows).numpy().tolist() == [b"".join(row) for row in lists]
    kept = ragged.rows_joined(rows, ragged.where_true(values, values != b""))
    assert kept.to_list() == [[each for each in row if each] for row in lists]


def assert_pads_nothing(function):
    """TensorFlow pads by tiling. Running a case that shows it would take all of the memory."""
    traced = tf.function(function, autograph=False)
    graph = traced.get_concrete_function(tf.TensorSpec([None], tf.string)).graph
    assert [op.name for op in graph.get_operations() if op.type == "Tile"] == []


def test_splitting_sentences_pads_no_word_to_the_longest():
    assert_pads_nothing(lambda texts: split_sentences(texts, texts != ""))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "gpt2", "bert-tag"])
def test_imported_tokenizers_pad_no_word_to_the_longest(name):
    assert_pads_nothing(ktb.pretrained.load(CHECKPOINTS / name).tokenizer.tokenize)
