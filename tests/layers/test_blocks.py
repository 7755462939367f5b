"""Add & Norm, the feed-forward network, and the blocks and stacks that are made of them."""

import math

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import array, assert_close, floats, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers
X, CONTEXT = floats(2, 4, 8), floats(2, 7, 6, seed=1)
placements = pytest.mark.parametrize("options", [{}, {"norm_placement": "pre"}])


def built(layer, *arguments):
    layer(*arguments)
    return randomize(layer)


def test_feed_forward_equals_the_formula():
    layer = built(L.FeedForward(12), X)
    assert_close(layer(X), formulas.feed_forward(layer, X))


@placements
def test_add_norm_equals_the_formula(options):
    layer, x = L.AddNorm(**options), X / 300  # small, so that epsilon matters
    layer.build(x.shape)
    randomize(layer)
    output = layer(x, keras.ops.tanh(layer.sublayer_input(x)))
    assert_close(output, formulas.residual(layer, x, np.tanh))


@placements
def test_add_norm_around_a_sublayer_equals_the_formula(options):
    layer = built(L.AddNorm(keras.layers.Activation("tanh"), **options), X)
    assert_close(layer(X), formulas.residual(layer, X, np.tanh))


@placements
def test_add_norm_gives_its_sublayer_an_explicit_mask(options):
    layer, x = L.AddNorm(L.MultiHeadSelfAttention(2), **options), keras.ops.array(X)
    unmasked = layer(x)
    masked = layer(x, padding_mask=np.array([[1, 1, 0, 0]] * 2))
    assert_close(array(masked)[:, :2], layer(X[:, :2]))
    assert_close(layer(x), unmasked)  # the mask did not stick to `x`


def test_pre_norm_is_refused_if_its_sublayer_read_the_raw_input():
    with pytest.raises(ValueError, match="would normalize nothing"):
        L.AddNorm(norm_placement="pre")(X, X)


def test_pre_norm_written_out_in_a_functional_model_reloads(tmp_path):
    x, add_norm = keras.Input((4, 8)), L.AddNorm(norm_placement="pre")
    model = randomize(keras.Model(x, add_norm(x, L.FeedForward(5)(add_norm.sublayer_input(x)))))
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(X), model(X))


@placements
def test_blocks_and_stacks_equal_the_formulas(options):
    for kind, formula, size in [
        ((L.EncoderBlock, L.DecoderBlock), formulas.block, (2, 12)),
        ((L.Encoder, L.Decoder), formulas.stack, (2, 2, 12)),
    ]:
        encoder = built(kind[0](*size, **options), X)
        assert_close(encoder(X), formula(encoder, X))
        decoder = built(kind[1](*size, **options), X, CONTEXT)
        assert_close(decoder(X, CONTEXT), formula(decoder, X, CONTEXT, causal=True))
        alone = built(kind[1](*size, cross_attention=False, **options), X)
        assert_close(alone(X), formula(alone, X, causal=True))


@pytest.mark.parametrize("option", ["dropout", "attention_dropout", "activation_dropout"])
def test_dropout_acts_only_in_training(option):
    layer = L.Encoder(1, 2, 12, **{option: 0.5})
    assert_close(layer(X), formulas.stack(layer, X))
    assert not np.allclose(array(layer(X, training=True)), array(layer(X)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L.EncoderBlock(2, 8, dropuot=0.1), "no option `dropuot`. Did you mean `dropout`"),
        (lambda: L.Encoder(1, 2, 8, norm_placement="mid"), "'pre', 'deep'; got 'mid'"),
        (lambda: L.Encoder(1, 2, 8, attention_dropout=2), "`attention_dropout` must be"),
        (lambda: L.Decoder(0, 2, 8), "`num_layers` must be"),
        (lambda: L.EncoderBlock(2, 8, activation="rleu"), "`activation` must be"),
        (lambda: L.DecoderBlock(2, 8)(X), "`cross_attention=False`"),
        (lambda: L.Decoder(1, 2, 8, cross_attention=False)(X, X), "takes no context"),
        (lambda: L.AddNorm()(X), "the sublayer's output"),
        (lambda: L.AddNorm()(X, X[:, :1]), r"shapes must be equal; got \(2, 1, 8\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("activation", "gate"),
    [
        ("swiglu", lambda h: h / (1 + np.exp(-h))),
        ("geglu", lambda h: h * (1 + np.vectorize(math.erf)(h / 2**0.5)) / 2),
    ],
)
def test_a_gated_feed_forward_equals_the_formula(activation, gate):
    layer = built(L.FeedForward(12, activation=activation), X)
    w1, b1, v, c, w2, b2 = layer.get_weights()
    assert_close(layer(X), (gate(X @ w1 + b1) * (X @ v + c)) @ w2 + b2)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1 / 300), ("mixed_float16", 1000)])
def test_rms_normalization_equals_the_formula(dtype, scale):
    layer, x = built(L.AddNorm(normalization="rms", dtype=dtype), X, X), X * scale
    expected = layer.get_weights()[0] * 2 * x / np.sqrt((4 * x**2).mean(-1, keepdims=True) + 1e-5)
    assert_close(layer(x, x), expected, tolerance=2e-3)


def test_deepnorm_has_the_papers_weight_and_first_weights():
    """Figure 2 of Wang et al. 2022, for N encoder and M decoder layers."""
    n, m = 3, 2
    model = ktb.models.Transformer(9, 64, n, 2, 64, num_decoder_layers=m, norm_placement="deep")
    alone, x = L.Encoder(n, 2, 64, norm_placement="deep"), floats(1, 2, 64)
    alone.build(x.shape)
    for stack, alpha, beta in [
        (alone, (2 * n) ** 0.25, (8 * n) ** -0.25),
        (model.encoder, 0.81 * (n**4 * m) ** (1 / 16), 0.87 * (n**4 * m) ** (-1 / 16)),
        (model.decoder, (3 * m) ** 0.25, (12 * m) ** -0.25),
    ]:
        add_norm, attention = stack.blocks[0].feed_forward_norm, stack.blocks[0].self_attention
        assert_close(add_norm(x, np.tanh(x)), formulas.layer_norm(add_norm, alpha * x + np.tanh(x)))
        for dense, gain in [(attention.value_dense, beta), (attention.query_dense, 1)]:
            assert dense.get_weights()[0].std() == pytest.approx(gain / 8, rel=0.04)


@pytest.mark.parametrize("placement", ["post", "pre"])
def test_add_norm_around_cross_attention_passes_it_the_context_and_its_mask(placement):
    x, context, real = (
        floats(2, 3, 8),
        floats(2, 4, 6, seed=1),
        np.array([[1, 1, 0, 0], [1] * 4], bool),
    )
    attention = ktb.layers.CrossAttention(2)
    around = ktb.layers.AddNorm(attention, norm_placement=placement)
    plain = ktb.layers.AddNorm(norm_placement=placement)
    found = around(x, context, context_padding_mask=real)
    expected = plain(x, attention(plain.sublayer_input(x), context, context_padding_mask=real))
    assert_close(found, expected)
    carrying = keras.layers.Masking()(context * real[..., None])
    assert_close(around(x, context=carrying), expected)
    with pytest.raises(ValueError, match="needs a context"):
        around(x)
    with pytest.raises(ValueError, match="`context` is for a sublayer"):
        plain(x, x, context=context)
