"""An export's attention gives what the plain one does, on both sides of its choice of ops."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers.dot_product import Rules, scaled_dot_product_attention
from keras_transformer_blocks.layers.masks import Places
from keras_transformer_blocks.serving.served_model import for_export
from keras_transformer_blocks.serving.small_attention import ShortRules, StepRules
from tests.helpers import assert_close, floats, randomize

IDS = np.array([[5, 6, 7, 8], [9, 4, 0, 0]], "int32")


def places(rows, length):
    index = tf.tile(tf.range(length)[None], [rows, 1])
    return Places(index, index, padding_mask=index < tf.range(rows)[:, None] * length // 2)


@pytest.mark.parametrize("kind", [ShortRules, StepRules])
@settings(max_examples=15)
@given(st.integers(0, 3), st.integers(1, 5), st.sampled_from([0, 1, 7, 5000]), st.integers(1, 2))
def test_it_is_the_formula(kind, rows, queries, keys, group_size):
    shared = floats(2, rows, 2, keys, 8)
    heads = [*map(tf.constant, (floats(rows, 2 * group_size, queries, 8), *shared))]
    own = {"group_size": group_size, "is_step": True, "is_plain": True}
    found, expected = (
        scaled_dot_product_attention(*heads, each(places(rows, queries), places(rows, keys), **own))
        for each in (kind, Rules)
    )
    assert_close(found[0], expected[0], 1e-5)
    assert_close(found[1], expected[1], 1e-5)


@pytest.mark.parametrize("kind", [ShortRules, StepRules])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_it_takes_any_float_and_fixed_shapes_in_a_graph(kind, dtype):
    heads = [tf.cast(each, dtype) for each in floats(3, 2, 2, 4, 8)]

    def attended(kind):
        rules = kind(places(2, 4), places(2, 4), scale=0.3, is_step=True)
        return tf.cast(scaled_dot_product_attention(*heads, rules)[0], "float32")

    assert_close(tf.function(attended, autograph=False)(kind), attended(Rules), 0.03)


def traced(function, model):
    """The function of the model's copy, for ids of any shape, and the kinds of op in it."""
    copy, _ = for_export(model, None, lambda each, count: each(IDS[:count]), longest=512)
    graph = tf.function(lambda ids: function(copy, ids), autograph=False)
    graph = graph.get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    library = graph.graph.as_graph_def().library.function
    return graph, {node.op for each in library for node in each.node_def}


def test_an_encoder_gives_the_same_for_a_short_text_and_a_long_one():
    model = randomize(ktb.models.TextEncoder(40, 32, 1, 2, 32, position="relative"))
    graph, kinds = traced(lambda each, ids: each(ids), model)
    assert {"BatchMatMulV3", "Exp", "BatchMatMulV2", "Softmax"} <= kinds
    for ids in (IDS, np.tile(IDS, 30)):
        assert_close(graph(ids), model(ids), 1e-4)


def test_beams_with_grouped_heads_find_the_same():
    options = {"num_key_value_heads": 2, "position": "rotary", "sliding_window": 3}
    model = randomize(ktb.models.CausalLM(40, 32, 1, 4, 32, **options))

    def search(each, ids):
        return each.generate(ids, beams=3, max_new_tokens=6)

    graph, kinds = traced(search, model)
    assert "BatchMatMulV3" in kinds
    found, expected = graph(IDS), search(model, IDS)
    assert_close(found["ids"], expected["ids"], 0)
    assert_close(found["log_probabilities"], expected["log_probabilities"], 1e-4)
