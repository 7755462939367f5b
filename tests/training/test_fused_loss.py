import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_transformer_blocks.training.fused_loss import fused_cross_entropy
from keras_transformer_blocks.training.loss import cross_entropy
from tests.helpers import array, assert_close, floats, log_softmax

pytestmark = pytest.mark.any_backend


def value_and_gradients(function, hidden, table, weights):
    tensors = list(map(ops.convert_to_tensor, (hidden, table)))

    def total(*tensors):
        return ops.sum(ops.multiply(function(*tensors), weights))

    if keras.backend.backend() == "jax":
        import jax

        gradients = jax.grad(total, (0, 1))(*tensors)
    elif keras.backend.backend() == "torch":
        import torch

        gradients = torch.autograd.grad(total(*(t.requires_grad_() for t in tensors)), tensors)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = total(*tensors)
        gradients = tape.gradient(value, tensors)
    return [function(*tensors), *gradients]


def fused_in(dtype, labels, smoothing):
    def fused(hidden, table):
        operands = (ops.cast(hidden, dtype), ops.cast(table, dtype))
        return fused_cross_entropy(*operands, ops.convert_to_tensor(labels), smoothing).smoothed

    return fused


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.05)])
@given(st.sampled_from([(1, 2), (9, 20)]), st.sampled_from([0.0, 0.1, 0.5]), st.integers(0, 99))
def test_equals_keras_in_value_and_gradient(dtype, tolerance, sizes, smoothing, seed):
    (tokens, size), rng = sizes, np.random.default_rng(seed)
    hidden, table = floats(tokens, 5, seed=seed), floats(size, 5)
    labels, weights = rng.integers(0, size, tokens, "int32"), rng.random(tokens, "float32")

    def stock(hidden, table):
        logits = ops.matmul(hidden, ops.transpose(table))
        return keras.losses.categorical_crossentropy(np.eye(size)[labels], logits, True, smoothing)

    functions = (fused_in(dtype, labels, smoothing), stock)
    results = (value_and_gradients(f, hidden, table, weights) for f in functions)
    for ours, expected in zip(*results, strict=True):
        assert_close(ours, expected, tolerance)


def test_in_bfloat16_the_gradient_is_as_exact_as_the_plain_paths():
    table, labels = floats(200, 64) / 8, np.arange(512, dtype="int32") % 200
    hidden = 7 * table[labels] + floats(512, 64, seed=1) / 4  # of a model that has learned
    errors = np.exp(log_softmax(hidden @ table.T)) - 0.9 * np.eye(200)[labels] - 0.1 / 200

    def plain(hidden, table):
        logits = ops.matmul(*(ops.cast(t, "bfloat16") for t in (hidden, ops.transpose(table))))
        return cross_entropy(labels, logits, 0.1)

    functions = (fused_in("bfloat16", labels, 0.1), plain)
    found = (array(value_and_gradients(f, hidden, table, 1.0)[2]) for f in functions)
    fused_error, plain_error = (np.linalg.norm(each - errors.T @ hidden) for each in found)
    assert fused_error < 1.1 * plain_error


def test_reports_the_unsmoothed_loss_and_hits_without_overflow():
    hidden, labels = map(ops.convert_to_tensor, ([[500.0, 0], [500, 0]], [0, 1]))
    fused = fused_cross_entropy(hidden, ops.eye(2), labels, 0.1)
    assert array(fused.unsmoothed).tolist() == [0, 500]
    assert array(fused.correct).tolist() == [1, 0]
