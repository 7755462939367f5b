"""An export's graph gets smaller, and still computes and refuses the same."""

import collections

import pytest
import tensorflow as tf

from keras_transformer_blocks.serving.export import Signature, export_version
from tests.helpers import small_transformer
from tests.serving.test_export import meta_graph_of


def serve(text, count):
    words = tf.strings.split(text)
    twice = tf.concat([words, words], axis=1)
    twice = tf.RaggedTensor.from_row_lengths(twice.values, twice.row_lengths())  # with checks
    noise = [tf.random.uniform(tf.shape(text)) for _ in range(2)]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(count > 0), ["not above 0"])]):
        sizes = tf.cast(twice.row_lengths(), tf.int32) * count + (count + 17) + (count + 17)
    return {"size": sizes, "differs": noise[0] != noise[1]}


def nodes_of(folder):
    functions = meta_graph_of(folder).graph_def.library.function
    return [node for function in functions for node in function.node_def]


def is_ragged_check(node):
    return "Ragged" in node.name and "/assert_" in node.name


def test_repeats_and_ragged_checks_go_but_effects_stay(tmp_path):
    signature = Signature(serve, {"text": ["a"], "count": [1]})
    arguments = (tmp_path, {"serving_default": signature}, small_transformer(), [])
    assert any(map(is_ragged_check, nodes_of(export_version(*arguments))))
    nodes = nodes_of(folder := export_version(*arguments, checks_ragged=False))
    assert collections.Counter(node.op for node in nodes)["RandomUniform"] == 2
    assert sum(list(n.attr["value"].tensor.int_val) == [17] for n in nodes if n.op == "Const") == 1
    assert not any(map(is_ragged_check, nodes))

    loaded = tf.saved_model.load(str(folder))
    run = loaded.signatures["serving_default"]
    found = run(text=tf.constant(["a b", ""]), count=tf.constant([3, 1]))
    assert found["size"].numpy().tolist() == [52, 36] and found["differs"].numpy().all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="not above 0"):
        run(text=tf.constant(["a"]), count=tf.constant([0]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally many rows"):
        run(text=tf.constant(["a"]), count=tf.constant([1, 1]))
