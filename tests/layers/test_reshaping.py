"""`Axial`, `LearnedTokens` and `Pooling`, which change a sequence's shape or its mask."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers.base import carried_mask
from tests.helpers import array, assert_close, floats, log_softmax, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.filterwarnings("error::UserWarning")]
L = ktb.layers


@pytest.mark.thinned("jax")
@pytest.mark.parametrize("axis", [1, 2, -2])
def test_each_line_of_an_axial_layer_gets_what_it_gets_alone(axis):
    x = floats(2, 3, 2, 3, 4)
    real = np.random.default_rng(0).random(x.shape[:-1]) < 0.7
    layer = L.Axial(L.MultiHeadSelfAttention(2), axis)
    layer.build(x.shape)
    found = randomize(layer)(np.where(real[..., None], x, np.nan), padding_mask=real)
    assert (array(carried_mask(found)) == real).all()
    x, found, real = (np.moveaxis(each, axis % 5, 3) for each in (x, array(found), real))
    for index in np.ndindex(x.shape[:3]):
        if (own := real[index]).any():
            assert_close(found[index][own], layer.layer(x[index][own][None])[0])


def test_masks_follow_a_video_through_patches_a_token_and_pooling():
    video = keras.Input((None, None, 3))
    x = keras.layers.Masking()(video)
    for layer in (L.PatchEmbedding(2, 4), L.LearnedTokens(1), L.EncoderBlock(2, 6), L.Pooling()):
        x = L.Axial(layer, axis=2)(x)
    model = randomize(keras.Model(video, L.Pooling()(L.EncoderBlock(2, 6)(x))))
    x = floats(2, 3, 4, 3)
    assert_close(model(np.pad(x, [(0, 0), (0, 2), (0, 4), (0, 0)])), model(x))


@pytest.mark.parametrize("axis", [0, -1, 3, -4, 7])
def test_the_batch_and_the_features_are_no_axis(axis):
    with pytest.raises(ValueError, match="`axis` must lie between the batch and the features"):
        L.Axial(L.FeedForward(4), axis)(floats(2, 3, 3, 4))


def test_learned_tokens_stand_in_front_and_are_real():
    layer, x = L.LearnedTokens(2), floats(2, 2, 4)
    found = layer(x, padding_mask=np.array([[True, False], [False, False]]))
    assert array(carried_mask(found)).tolist() == [[1, 1, 1, 0], [1, 1, 0, 0]]
    assert_close(found[0, :3], np.concatenate([array(layer.embeddings), x[0, :1]]))


def test_tokens_alone_are_the_same_for_each_row_and_have_no_mask():
    layer = L.LearnedTokens(3, prepend=False, hidden_dim=5)
    found = layer(keras.layers.Masking()(floats(2, 4, 4, 1)))
    assert carried_mask(found) is None
    assert_close(found, np.stack([array(layer.embeddings)] * 2))


@given(st.lists(st.booleans(), min_size=4, max_size=4))
def test_attention_pooling_is_a_softmax_over_the_real_positions(real):
    layer, x = L.Pooling("attention"), 30 * floats(1, 4, 3)
    layer.build(x.shape)
    kept = x[0, real]
    kernel = randomize(layer).get_weights()[0]
    expected = np.exp(log_softmax(kept @ kernel)) @ kept if any(real) else np.zeros(3)
    x[0, np.logical_not(real)] = np.nan
    assert_close(layer(x, padding_mask=np.array([real]))[0], expected)


def test_pooling_refuses_an_additive_mask():
    layer, x, ones = L.Pooling(), floats(1, 3, 2), np.array([[1, 1, 0]], "float32")
    assert_close(layer(x, padding_mask=ones), x[:, :2].mean(1))
    with pytest.raises(ValueError, match="`padding_mask` must hold True"):
        layer(x, padding_mask=(1 - ones) * -1e9)
