"""A bias, a logit modifier, separate values, norms on the heads, and Keras's trained weights."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, log_softmax, randomize
from tests.parts import ByColumn, SoftCap

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers
X, CONTEXT, VALUES = floats(2, 5, 8), floats(2, 3, 6, seed=1), floats(2, 3, 7, seed=2)


def built(layer, *others, **more):
    layer(X, *others, **more)
    return randomize(layer)


def formula(layer, x, keys, values, change=lambda logits: logits, norm=lambda x, name: x):
    def heads(dense, x):
        kernel, bias = dense.get_weights()
        return (x @ kernel + bias).reshape(*x.shape[:2], layer.num_heads, -1).swapaxes(1, 2)

    q, k = (
        norm(heads(layer.query_dense, x), "query_norm"),
        norm(heads(layer.key_dense, keys), "key_norm"),
    )
    scores = np.exp(log_softmax(change(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]))))
    kernel, bias = layer.output_dense.get_weights()
    return (scores @ heads(layer.value_dense, values)).swapaxes(1, 2).reshape(
        x.shape
    ) @ kernel + bias


@settings(max_examples=6)
@given(st.sampled_from([(5, 5), (2, 5, 5), (2, 1, 1, 5), (1, 2, 5, 5), (5,)]))
def test_a_bias_is_added_to_the_logits(shape):
    layer, bias = built(L.MultiHeadSelfAttention(2, blockwise_threshold=2)), floats(*shape)
    assert_close(layer(X, attention_bias=bias), formula(layer, X, X, X, lambda each: each + bias))


def test_a_bias_of_minus_infinity_is_a_mask_and_cannot_unhide_a_key():
    stack, mask = built(L.Encoder(2, 2, 8)), np.tril(np.ones((5, 5), bool), -1)
    expected = stack(X, attention_mask=mask)
    assert_close(stack(X, attention_bias=np.where(mask, 0, -np.inf).astype("float32")), expected)
    wild = np.where(mask, 0, np.nan).astype("float32")
    assert_close(stack(X, attention_mask=mask, attention_bias=wild), expected)


@pytest.mark.parametrize(
    "bias", [floats(3, 5, 5), floats(5, 4), floats(1, 1, 1, 5, 5), floats(5, 5) > 0]
)
def test_a_bias_that_does_not_fit_is_refused_also_in_the_functional_api(bias):
    symbolic = keras.KerasTensor(bias.shape, bias.dtype.name)
    for x, own in ((X, bias), (keras.Input((5, 8)), symbolic)):
        with pytest.raises(ValueError, match="`attention_bias` must be floats that broadcast"):
            L.EncoderBlock(2, 8)(x, attention_bias=own)


def test_a_modifier_changes_the_logits_before_the_mask():
    layer, at = (
        built(L.MaskedSelfAttention(2, logit_modifier=SoftCap())),
        np.array([[0, 2, 3, 7, 8]]),
    )
    (slope,), future = layer.logit_modifier.get_weights(), np.triu(np.full((5, 5), -1e9), 1)
    expected = formula(layer, X, X, X, lambda x: 2 * np.tanh(x / 2) - slope * (at.T - at) + future)
    assert_close(layer(X, positions=at), expected)


@pytest.mark.parametrize("kind", [SoftCap, ByColumn])
@pytest.mark.only_on("tensorflow", "jax", "torch")
@pytest.mark.thinned("jax")
def test_a_long_input_gives_a_modifier_the_same_outputs_and_gradients(kind):
    results = []
    for threshold in (None, 2):
        layer = L.MaskedSelfAttention(2, logit_modifier=kind(), blockwise_threshold=threshold)
        model = randomize(keras.Sequential([keras.Input((5, 8)), layer]))
        model.compile(keras.optimizers.SGD(1.0), "mse", run_eagerly=True)
        model.train_on_batch(X, X)
        results.append([model(X, training=False), *model.get_weights()])
    for whole, in_blocks in zip(*results, strict=True):
        assert_close(in_blocks, whole)


def test_a_position_bias_runs_the_call_of_its_subclass():
    class Steeper(L.ALiBiBias):
        def call(self, inputs, **kwargs):
            return super().call(super().call(inputs, **kwargs), **kwargs)

    layer, slopes = built(L.MaskedSelfAttention(2, position=Steeper())), 2.0 ** np.array([-4, -8])
    distances, future = (
        np.abs(np.arange(5) - np.arange(5)[:, None]),
        np.triu(np.full((5, 5), -1e9), 1),
    )
    expected = formula(layer, X, X, X, lambda x: x - 2 * slopes[:, None, None] * distances + future)
    assert_close(layer(X), expected)
    cache = layer.step(X[:, :4], layer.new_cache(2, 5))[1]
    assert_close(layer.step(X[:, 4:], cache)[0], expected[:, 4:])


def test_values_may_come_from_another_sequence():
    layer = built(L.CrossAttention(2), CONTEXT, values=VALUES)
    assert_close(layer(X, CONTEXT, values=VALUES), formula(layer, X, CONTEXT, VALUES))
    wild, mask = VALUES * np.array([1, 1, np.nan])[:, None], np.array([[1, 1, 0]] * 2, bool)
    found = layer(X, CONTEXT, values=wild, context_padding_mask=mask)
    assert_close(found, formula(layer, X, CONTEXT[:, :2], VALUES[:, :2]))
    with pytest.raises(ValueError, match="`values` needs the rows and the length of `context`"):
        layer(X, CONTEXT, values=VALUES[:, :2])


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_each_heads_queries_and_keys_can_be_normalized(kind):
    layer = built(L.CrossAttention(2, qk_norm=kind), CONTEXT)

    def norm(x, name):
        gamma, *beta = getattr(layer, name).get_weights()
        x = x - x.mean(-1, keepdims=True) if beta else x
        return gamma * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) + sum(beta)

    assert_close(layer(X, CONTEXT), formula(layer, X, CONTEXT, CONTEXT, norm=norm))


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.layers.MultiHeadAttention(3, 5),
        lambda: keras.layers.MultiHeadAttention(2, 4, use_bias=False, dropout=0.2),
        lambda: keras.layers.GroupQueryAttention(3, 4, 2),
    ],
)
def test_from_keras_computes_what_keras_does(make):
    own, cross = built(make(), X), built(make(), VALUES, CONTEXT)
    assert_close(L.MultiHeadSelfAttention.from_keras(own)(X), own(X, X))
    assert_close(L.MaskedSelfAttention.from_keras(own)(X), own(X, X, use_causal_mask=True))
    found = L.CrossAttention.from_keras(cross)(X, CONTEXT, values=VALUES)
    assert_close(found, cross(X, VALUES, CONTEXT))


def test_from_keras_refuses_what_it_cannot_compute():
    kind = keras.layers.MultiHeadAttention
    images, narrow = kind(2, 4), kind(2, 4, value_dim=3)
    narrow.build(X.shape, X.shape)
    images(floats(1, 2, 2, 8), floats(1, 2, 2, 8))
    for message, layer in {
        "an unbuilt": kind(2, 4),
        "got Dense": built(keras.layers.Dense(2)),
        "`value_dim`": narrow,
        "`output_shape`": built(kind(2, 4, output_shape=3), X),
        "`attention_axes`": images,
        "another width": built(kind(2, 4), CONTEXT),
    }.items():
        with pytest.raises(ValueError, match=message):
            L.MultiHeadSelfAttention.from_keras(layer)


@pytest.mark.parametrize("name", ["attention_mask", "padding_mask"])
@pytest.mark.parametrize("hidden", [-1e9, 1e4])
@pytest.mark.only_on("tensorflow", "jax", "torch")
@pytest.mark.thinned("jax")
def test_an_additive_mask_is_refused_or_gives_nan(name, hidden):
    ones = (
        np.tril(np.ones((2, 5, 5), "float32"))[..., 2, :]
        if name == "padding_mask"
        else np.tril(np.ones((2, 5, 5), "float32"))
    )
    x, mask = keras.Input((5, 8)), keras.Input(ones.shape[1:])
    block = L.EncoderBlock(2, 8)
    model = keras.Model([x, mask], block(x, **{name: mask}))
    assert_close(model.predict([X, ones], verbose=0), block(X, **{name: ones == 1}))
    with pytest.raises(ValueError, match="`attention_bias`"):
        block(X, **{name: (1 - ones) * hidden})
    try:
        assert np.isnan(array(model.predict([X, (1 - ones) * hidden], verbose=0))).all()
    except Exception as error:  # each backend has its own class, where it can raise
        assert "`attention_bias`" in str(error)
