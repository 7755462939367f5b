import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers import dot_product, fused
from tests.helpers import array, assert_close, floats, pad, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers


@settings(max_examples=12)
@given(
    kind=st.sampled_from([L.MultiHeadSelfAttention, L.MaskedSelfAttention, L.CrossAttention]),
    heads=st.integers(1, 3),
    head_dim=st.sampled_from([2, 5]),
    use_bias=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_equals_keras_with_the_same_weights(kind, heads, head_dim, use_bias, seed):
    crosses = kind is L.CrossAttention
    x = floats(2, 4, 6, seed=seed)
    context = floats(2, 7, 3, seed=seed + 1) if crosses else x
    mask = np.random.default_rng(seed).random((2, 4, context.shape[1])) < 0.7
    mask[:, :, 0] = True
    arguments = (x, context) if crosses else (x,)
    ours = kind(heads, head_dim=head_dim, use_bias=use_bias)
    theirs = keras.layers.MultiHeadAttention(heads, head_dim, use_bias=use_bias)
    ours(*arguments)
    theirs(x, context)
    weights = zip(randomize(ours).get_weights(), theirs.weights, strict=True)
    theirs.set_weights([value.reshape(weight.shape) for value, weight in weights])

    options = {"attention_mask": mask, "return_attention_scores": True}
    output, scores = ours(*arguments, **options)
    expected = theirs(x, context, use_causal_mask=kind is L.MaskedSelfAttention, **options)
    assert_close(output, expected[0])
    assert_close(scores, expected[1])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("with_scores", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: L.MaskedSelfAttention(2, dropout=0.5),
        lambda: L.Decoder(2, 2, 8, cross_attention=False, dropout=0.5, attention_dropout=0.5),
    ],
)
def test_no_position_sees_the_future(make, training, with_scores):
    def run(ids):
        keras.utils.set_random_seed(1)  # the same weights, and the same dropout
        x = L.TokenEmbedding(10, 8)(np.array([ids]))
        result = make()(x, training=training, return_attention_scores=with_scores)
        return array(result[0] if with_scores else result)[0]

    first, second = run([5, 6, 7, 8]), run([5, 6, 7, 9])
    assert_close(first[:3], second[:3], tolerance=1e-6)
    assert not np.allclose(first[3], second[3])


def test_cross_attention_gives_source_padding_no_weight():
    embed = L.TokenEmbedding(10, 8)
    target, source = embed(pad([[2, 5, 6]], 4)), embed(pad([[4, 5, 6, 7, 3]], 7))
    scores = array(L.CrossAttention(2)(target, source, return_attention_scores=True)[1])
    assert scores.shape == (1, 2, 4, 7)
    assert (scores[..., 5:] == 0).all() and (scores[..., :5] > 0).all()
    assert_close(scores.sum(-1), np.ones((1, 2, 4)))


def test_a_query_with_no_key_to_see_attends_to_nothing():
    _, scores = L.MultiHeadSelfAttention(1)(
        floats(1, 3, 4), padding_mask=np.zeros((1, 3), bool), return_attention_scores=True
    )
    assert (array(scores) == 0).all()


def test_a_carried_mask_holds_beside_another_tensor_argument():
    # With a second tensor in the call, Keras fills `inputs_mask` and not `mask`.
    x = L.TokenEmbedding(10, 8)(pad([[5, 6]], 4))
    _, scores = L.MultiHeadSelfAttention(2)(
        x, attention_mask=np.ones((4, 4), bool), return_attention_scores=True
    )
    assert (array(scores)[..., 2:] == 0).all()


@pytest.mark.parametrize("mask_dtype", ["bool", "int32", "float32"])
def test_an_explicit_padding_mask_reaches_later_layers(mask_dtype):
    series, mask = keras.Input((None, 8)), keras.Input((None,), dtype=mask_dtype)
    hidden = L.EncoderBlock(2, 8)(L.MultiHeadSelfAttention(2)(series, padding_mask=mask))
    model = keras.Model([series, mask], keras.layers.GlobalAveragePooling1D()(hidden))
    x = floats(1, 5, 8)
    padded = model([x, np.array([[1, 1, 1, 0, 0]], mask_dtype)])
    assert_close(padded, model([x[:, :3], np.ones((1, 3), mask_dtype)]))


def test_scores_are_outputs_of_a_functional_model():
    x, context = keras.Input((None, 8)), keras.Input((None, 8))
    output, scores = L.Decoder(2, 2, 8)(x, context, return_attention_scores=True)
    assert output.shape == (None, None, 8) and len(scores) == 2
    model = keras.Model([x, context], list(scores[1]))
    own, cross = model.predict([floats(3, 4, 8), floats(3, 7, 8)], verbose=0)
    assert own.shape == (3, 2, 4, 4) and cross.shape == (3, 2, 4, 7)


def test_segments_do_not_see_each_other():
    layer, x = L.MultiHeadSelfAttention(2), floats(1, 5, 8)
    packed = array(layer(x, segment_ids=np.array([[1, 1, 2, 2, 2]])))
    assert_close(packed[:, :2], layer(x[:, :2]))
    assert_close(packed[:, 2:], layer(x[:, 2:]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: L.MultiHeadSelfAttention(3)(x), "8 features.*`num_heads=3`"),
        (lambda x: L.MultiHeadSelfAttention(0), "`num_heads` must be a whole number"),
        (lambda x: L.MultiHeadSelfAttention(2, dropout=1.5), "`dropout` must be"),
        (lambda x: L.MultiHeadSelfAttention(2)(x[:, :, 0]), "TokenEmbedding first"),
        (lambda x: L.MultiHeadSelfAttention(2)(x, padding_mask=x[:, :2, 0]), "`padding_mask` must"),
        (
            lambda x: L.MultiHeadSelfAttention(2)(x, attention_mask=x[:, :, 0] > 0),
            "in `padding_mask`",
        ),
        (lambda x: L.MultiHeadSelfAttention(2)(x, attention_mask=-np.eye(4)), "negative values"),
        (lambda x: L.CrossAttention(2)(x), "needs a context"),
        (lambda x: L.CrossAttention(2)([x, x]), "not a list"),
        (lambda x: L.CrossAttention(2)(x, floats(3, 4, 8)), "same batch size"),
        (lambda x: L.CrossAttention(2)(x, x, segment_ids=x[:, :, 0]), "both `segment_ids`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(floats(2, 4, 8))


def test_a_hidden_key_that_overflows_float16_spoils_nothing():
    layer = ktb.layers.MaskedSelfAttention(1, use_bias=False, dtype="mixed_float16")
    x = np.array([[[10, 10], [30000, 30000]]], "float32")
    layer.build(x.shape)
    layer.set_weights([np.eye(2, dtype="float32")] * 4)
    assert_close(layer(x)[0, 0], x[0, 0])


@pytest.mark.parametrize(
    "kind", [ktb.layers.MultiHeadSelfAttention, ktb.layers.MaskedSelfAttention]
)
@pytest.mark.parametrize(
    "options", [{}, {"num_key_value_heads": 2}, {"sliding_window": 2}, {"blockwise_threshold": 2}]
)
@pytest.mark.parametrize("masked", [False, True])
def test_the_fused_path_equals_the_plain_one(monkeypatch, kind, options, masked):
    layer, x = kind(4, position="rotary", **options), floats(3, 5, 16)
    limits = {
        "padding_mask": np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 0], [0] * 5], bool),
        "segment_ids": np.array([[1, 1, 2, 2, 2]] * 3),
    }
    outputs = []
    for fuses in (False, True):
        monkeypatch.setattr(dot_product, "has_fused_attention", lambda *_, fuses=fuses: fuses)
        outputs.append(layer(x, training=False, **(limits if masked else {})))
    assert_close(*outputs)


def test_long_causal_rows_are_fused_without_a_mask_wherever_their_padding_is(monkeypatch):
    layer, x = ktb.layers.MaskedSelfAttention(2, blockwise_threshold=2), floats(3, 6, 16)
    real = np.array([[1, 1, 1, 1, 0, 0], [0, 0, 1, 0, 1, 1], [0] * 6], bool)
    outputs = []
    for fuses in (False, True):
        monkeypatch.setattr(dot_product, "has_fused_attention", lambda *_, fuses=fuses: fuses)
        monkeypatch.setattr(fused, "with_mask", None)
        outputs.append(array(layer(x, padding_mask=real, training=False)))
    assert np.isfinite(outputs).all()
    assert_close(outputs[0][real], outputs[1][real])
