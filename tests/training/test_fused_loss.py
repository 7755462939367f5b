import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.training.fused_loss import fused_cross_entropy
from tests.helpers import assert_close, floats


def value_and_gradients(function, hidden, table, weights):
    with tf.GradientTape() as tape:
        tape.watch([hidden, table])
        losses = function(hidden, table)
        total = tf.reduce_sum(losses * weights)
    return [losses, *tape.gradient(total, [hidden, table])]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.05)])
@given(st.integers(1, 9), st.integers(2, 20), st.sampled_from([0.0, 0.1, 0.5]), st.integers(0, 99))
def test_equals_keras_in_value_and_gradient(dtype, tolerance, tokens, size, smoothing, seed):
    hidden, table = tf.constant(floats(tokens, 5, seed=seed)), tf.constant(floats(size, 5))
    rng = np.random.default_rng(seed)
    labels, weights = rng.integers(0, size, tokens), rng.random(tokens).astype("float32")

    def stock(hidden, table):
        return keras.losses.categorical_crossentropy(
            tf.one_hot(labels, size), hidden @ tf.transpose(table), True, smoothing
        )

    def fused(hidden, table):
        operands = (tf.cast(hidden, dtype), tf.cast(table, dtype))
        return fused_cross_entropy(*operands, tf.constant(labels), smoothing).smoothed

    results = (value_and_gradients(f, hidden, table, weights) for f in (fused, stock))
    for ours, expected in zip(*results, strict=True):
        assert_close(ours, expected, tolerance)


def test_reports_the_unsmoothed_loss_and_hits_without_overflow():
    hidden, table = tf.constant([[500.0, 0], [500, 0]]), tf.eye(2)
    fused = fused_cross_entropy(hidden, table, tf.constant([0, 1]), 0.1)
    assert fused.unsmoothed.numpy().tolist() == [0, 500]
    assert fused.correct.numpy().tolist() == [1, 0]
