"""Whatever stands at a masked position changes no real output and no gradient."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers
REAL = np.array([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]], bool)
WILD = np.array([np.nan, np.inf, -np.inf, 3e38, -1e20, 6e4, np.nan, np.inf], "float32")
ONE_INPUT = {
    "attention": lambda **k: L.MultiHeadSelfAttention(2, position="rotary", **k),
    "blockwise": lambda **k: L.MaskedSelfAttention(2, blockwise_threshold=2, **k),
    "feed_forward": lambda **k: L.FeedForward(6, activation="swiglu", **k),
    "add_norm": lambda **k: L.AddNorm(keras.layers.Dense(8, **k), norm_placement="pre", **k),
    "block": lambda **k: L.EncoderBlock(2, 6, recompute=True, **k),
    "encoder": lambda **k: L.Encoder(2, 2, 6, position="learned", normalize_input=True, **k),
}
TWO_INPUTS = {
    "cross": lambda **k: L.CrossAttention(2, **k),
    "around_cross": lambda **k: L.AddNorm(L.CrossAttention(2, **k), **k),
    "decoder_block": lambda **k: L.DecoderBlock(2, 6, norm_placement="pre", **k),
    "decoder": lambda **k: L.Decoder(1, 2, 6, **k),
}


def with_padding(values):
    return np.where(REAL[..., None], floats(2, 5, 8), values).astype("float32")


@pytest.mark.parametrize("case", [*ONE_INPUT, *TWO_INPUTS])
def test_outputs_and_gradients_are_those_of_clean_padding(case):
    x, mask = keras.Input((5, 8)), keras.Input((5,), dtype="bool")
    if case in ONE_INPUT:
        y = ONE_INPUT[case]()(x, padding_mask=mask)
    else:
        y = TWO_INPUTS[case]()(x, x, padding_mask=mask, context_padding_mask=mask)
    model, results = keras.Model([x, mask], y), []
    model.compile(keras.optimizers.SGD(1.0), "mse", run_eagerly=True)
    for values in (0, WILD):
        outputs = array(randomize(model)([with_padding(values), REAL]))
        model.train_on_batch([with_padding(values), REAL], floats(2, 5, 8, seed=1))
        assert np.isfinite(outputs).all()
        results.append([outputs[REAL], *model.get_weights()])
    for clean, wild in zip(*results, strict=True):
        assert_close(wild, clean)


def test_also_in_float16_and_with_times_that_are_nan():
    encoder = L.Encoder(1, 2, 6, position="sinusoidal", dtype="mixed_float16")
    for layer in (encoder, L.MultiHeadSelfAttention(2, position="alibi")):
        outputs = [
            array(
                layer(
                    with_padding(values),
                    padding_mask=REAL,
                    positions=np.where(REAL, np.arange(5) / 2, time),
                )
            )[REAL]
            for values, time in ((0, 0.0), (WILD, np.nan))
        ]
        assert_close(*outputs)


def test_a_key_that_the_attention_mask_hides_from_all_reaches_nothing():
    mask, queries = REAL[:, None, :], floats(2, 3, 8)
    own, cross = L.EncoderBlock(2, 6), L.CrossAttention(2)
    clean, wild = with_padding(0), with_padding(np.nan)
    assert_close(*(array(own(x, attention_mask=mask))[REAL] for x in (clean, wild)))
    assert_close(*(cross(queries, x, attention_mask=mask) for x in (clean, wild)))


def test_nor_does_padding_in_a_step_or_in_a_caches_context():
    decoder, outputs = L.Decoder(1, 2, 6), []
    decoder(with_padding(0), with_padding(0))
    for x in (with_padding(0), with_padding(WILD)):
        cache = decoder.new_cache(2, 5, context=x, context_padding_mask=REAL)
        outputs.append(array(decoder.step(x, cache, padding_mask=REAL)[0])[REAL])
    assert_close(*outputs)
    assert np.isfinite(outputs[1]).all()


def test_a_nan_at_a_real_position_still_shows():
    x = with_padding(0)
    x[0, 1, 0] = np.nan
    y = array(L.EncoderBlock(2, 6)(x, padding_mask=REAL))
    assert np.isnan(y[0]).all() and np.isfinite(y[1]).all()
