"""Long rows on JAX need no mask. On a GPU these tests run cuDNN's kernel, and otherwise XLA's."""

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers import dot_product, fused
from tests.helpers import floats

pytestmark = pytest.mark.only_on("jax")
L, LONG = ktb.layers, {"blockwise_threshold": 4, "dtype": "mixed_bfloat16"}
REAL = np.array([[1] * 12, [1] * 7 + [0] * 5, [0, 0, 1, 0, 1, 1] * 2, [0] * 12], bool)
X = floats(4, 12, 32)


def padded_self_attention():
    layer = L.MultiHeadSelfAttention(2, num_key_value_heads=1, **LONG)
    return layer, X, {"padding_mask": REAL}, REAL


def padded_context():
    own = {"context": floats(4, 12, 8, seed=1), "context_padding_mask": REAL}
    return L.CrossAttention(2, **LONG), X[:, :6], own, np.ones((4, 6), bool)


def window():
    return L.MaskedSelfAttention(2, sliding_window=3, **LONG), X, {}, REAL | True


def models_window():
    model = ktb.models.CausalLM(20, 32, 1, 2, 32, sliding_window=3, position="rotary", **LONG)
    return model, (np.arange(48).reshape(4, 12) % 16 + 4) * REAL, {}, REAL


@pytest.mark.parametrize("case", [padded_self_attention, padded_context, window, models_window])
def test_outputs_and_gradients_are_those_of_the_formula(case, monkeypatch):
    import jax

    layer, inputs, own, counts = case()
    layer(inputs, **own)
    weights, state = [w.value for w in layer.trainable_weights], layer.non_trainable_variables

    def outputs(weights):
        y, _ = layer.stateless_call(weights, [each.value for each in state], inputs, **own)
        return y.astype("float32") * counts[..., None]

    def with_gradients(fuses):
        monkeypatch.setattr(dot_product, "has_fused_attention", lambda *_: fuses)
        y, backward = jax.vjp(outputs, weights)
        return y, np.concatenate([g.ravel() for g in backward(floats(*y.shape, seed=2))[0]])

    monkeypatch.setattr(fused, "with_mask", None)
    for found, expected in zip(with_gradients(True), with_gradients(False), strict=True):
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
