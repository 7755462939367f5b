"""Learned, rotary, ALiBi and bucketed positions against their papers' formulas."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, log_softmax, randomize, tensorflow_only

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers


def rotated(x, pairing, positions):
    """As complex numbers, times `exp(i angle)`."""
    half = x.shape[-1] // 2
    real = np.arange(half) if pairing == "halves" else np.arange(half) * 2
    imaginary = real + (half if pairing == "halves" else 1)
    angles = np.asarray(positions)[:, None] * 10000.0 ** (-np.arange(half) / half)
    turned, result = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles), x.copy()
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def t5_bucket(offset, causal):
    count, distance = (32, max(-offset, 0)) if causal else (16, abs(offset))
    exact = count // 2
    # In whole numbers: the largest step at which distance / exact >= (128 / exact)^(step / exact).
    wide = [s for s in range(exact) if distance**exact * exact**s >= 128**s * exact**exact]
    return (exact + wide[-1] if wide else distance) + (count if offset > 0 and not causal else 0)


def test_learned_positions_add_their_rows():
    layer, x = L.LearnedPositionalEncoding(6), floats(2, 3, 4)
    assert_close(layer(x), x + layer.get_weights()[0][:3])
    positions = np.array([[5, 0, 1], [2, 2, 4]])
    assert_close(layer(x, positions=positions), x + layer.get_weights()[0][positions])


def test_a_learned_table_that_is_too_short_is_named():
    layer = L.LearnedPositionalEncoding(3)
    with pytest.raises(ValueError, match=r"Position 3 is outside.*`max_length=3`"):
        layer(floats(1, 4, 4))
    with pytest.raises(ValueError, match="Position -1 is outside"):
        layer(floats(1, 2, 4), positions=np.array([[0, -1]]))
    model = ktb.models.CausalLM(9, 8, 1, 2, 8, position="learned", max_length=3)
    model.compile()
    with pytest.raises(ValueError, match="`max_length=3`"):
        model.fit(np.full((1, 4), 5), np.full((1, 4), 5), verbose=0)


@tensorflow_only
def test_a_graph_never_wraps_or_clips_a_learned_position():
    import tensorflow as tf

    layer = L.LearnedPositionalEncoding(3)
    layer.build((None, None, 4))
    any_length = tf.function(layer, input_signature=[tf.TensorSpec([None, None, 4])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_length=3"):
        any_length(floats(1, 4, 4))
    compiled = tf.function(lambda x, p: layer(x, positions=p), jit_compile=True)
    output = array(compiled(floats(1, 2, 4), np.array([[2, 3]])))[0]
    assert np.isfinite(output[0]).all() and np.isnan(output[1]).all()


@pytest.mark.parametrize("pairing", ["halves", "interleaved"])
def test_rotary_equals_the_formula(pairing):
    layer, x = L.RotaryPositionalEncoding(pairing=pairing), floats(1, 3, 8)
    assert_close(layer(x), rotated(x, pairing, [0, 1, 2]))
    heads = layer(x[:, :, None], positions=np.array([[7, 0, 300]]))
    assert_close(array(heads)[:, :, 0], rotated(x, pairing, [7, 0, 300]))


def test_rotary_angles_stay_apart_in_bfloat16():
    x, positions = np.tile([1.0, 0.0], (1, 2, 1)), np.array([[256, 257]])
    turned = L.RotaryPositionalEncoding(dtype="mixed_bfloat16")(x, positions=positions)
    assert_close(array(turned)[0, :, 1], np.array([-0.999, -0.573]), tolerance=0.01)


@pytest.mark.parametrize(
    ("heads", "exponents"), [(8, [1, 2, 3, 4, 5, 6, 7, 8]), (6, [2, 4, 6, 8, 1, 3]), (1, [8])]
)
def test_alibi_has_the_papers_slopes(heads, exponents):
    distances = np.abs(np.arange(3)[:, None] - np.arange(4))
    expected = -(0.5 ** np.array(exponents))[:, None, None] * distances
    assert_close(L.ALiBiBias()(np.zeros((1, heads, 3, 4), "float32")), expected[None], 1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_the_relative_bias_has_t5s_buckets(causal):
    layer, logits = L.RelativePositionBias(), np.zeros((1, 2, 1, 401), "float32")
    bias = layer(logits, query_positions=np.array([[200]]), causal=causal)
    buckets = [t5_bucket(offset, causal) for offset in range(-200, 201)]
    assert_close(array(bias)[0, :, 0], layer.get_weights()[0][buckets].T)


@pytest.mark.parametrize("position", [None, "rotary", "alibi", "relative"])
@pytest.mark.parametrize("causal", [False, True])
def test_grouped_windowed_attention_equals_the_formula(position, causal):
    kind, x = L.MaskedSelfAttention if causal else L.MultiHeadSelfAttention, floats(1, 6, 16)
    layer = kind(4, num_key_value_heads=2, sliding_window=3, position=position, use_bias=False)
    layer.build(x.shape)
    randomize(layer)
    denses = (layer.query_dense, layer.key_dense, layer.value_dense)
    q, k, v = (x[0] @ dense.get_weights()[0] for dense in denses)
    offsets, heads = np.arange(6) - np.arange(6)[:, None], []
    for head in range(4):
        own, shared = slice(4 * head, 4 * head + 4), slice(head // 2 * 4, head // 2 * 4 + 4)
        pair = [q[:, own], k[:, shared]]
        if position == "rotary":
            pair = [rotated(each, "halves", range(6)) for each in pair]
        logits = pair[0] @ pair[1].T / 2
        if position == "alibi":
            logits -= np.abs(offsets) / 4 ** (head + 1)
        if position == "relative":
            logits += layer.position.get_weights()[0][
                np.vectorize(t5_bucket)(offsets, causal), head
            ]
        logits[(offsets <= -3) | (offsets >= (1 if causal else 3))] = -1e9
        heads.append(np.exp(log_softmax(logits)) @ v[:, shared])
    assert_close(array(layer(x))[0], np.hstack(heads) @ layer.output_dense.get_weights()[0])


def test_blocks_that_share_a_bias_still_do_after_saving(tmp_path):
    bias, x = L.RelativePositionBias(num_buckets=8), floats(1, 3, 8)
    blocks = [L.EncoderBlock(2, 8, position=bias) for _ in range(2)]
    model = keras.Sequential([keras.Input((None, 8)), *blocks])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(x), model(x))
    assert loaded.count_params() == model.count_params()


def test_a_model_copies_a_tables_weights_and_reads_padding_past_its_end():
    table = L.LearnedPositionalEncoding(3)
    table.build((None, None, 8))
    model = ktb.models.CausalLM(9, 8, 1, 2, 8, position=table)
    assert_close(model.decoder.added_positions.embeddings, table.embeddings)
    assert_close(array(model(np.array([[5, 6, 0, 0, 0]])))[:, :2], model(np.array([[5, 6]])))


def test_a_stack_shares_one_relative_bias():
    plain, relative = (L.Encoder(3, 2, 8, position=position) for position in (None, "relative"))
    plain(floats(1, 2, 8)), relative(floats(1, 2, 8))
    assert relative.count_params() - plain.count_params() == 32 * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L.Encoder(1, 2, 8, position="rope"), "`position` must be one of"),
        (lambda: L.EncoderBlock(2, 8, position="learned"), "added to the embeddings once"),
        (lambda: L.MaskedSelfAttention(2, position="rotary")(floats(1, 2, 6)), "must be even"),
        (lambda: L.MaskedSelfAttention(4, num_key_value_heads=3), "must divide"),
        (lambda: L.ALiBiBias()(floats(1, 2, 6)), r"\(batch, heads, queries, keys\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
