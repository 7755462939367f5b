import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers.base import carried_mask
from tests.helpers import array, assert_close, floats, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.filterwarnings("error::UserWarning")]
L = ktb.layers


def built(layer, x):
    layer.build(x.shape)
    return randomize(layer)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=3))
def test_it_is_a_convolution_whose_stride_is_its_kernel(axes):
    patch = [size for size, _ in axes]
    x = floats(2, *(size * count for size, count in axes), 2)
    layer = built(L.PatchEmbedding(patch, 5), x)
    kernel, bias = layer.projection.get_weights()
    expected = array(keras.ops.conv(x, kernel.reshape(*patch, 2, 5), patch)) + bias
    assert_close(layer(x), expected.reshape(2, -1, 5))


def test_each_axis_has_its_share_of_the_sinusoids():
    layer, x = L.PatchEmbedding(1, 9, position="sinusoidal"), np.zeros((1, 3, 2, 1), "float32")

    def waves(place):
        return [np.sin(place), np.cos(place), np.sin(place / 100), np.cos(place / 100)]

    expected = [[*waves(row), *waves(column), 0] for row in range(3) for column in range(2)]
    assert_close(layer(x)[0], np.array(expected))


@pytest.mark.only_on("torch")
@given(st.integers(1, 7), st.integers(1, 7))
def test_a_learned_table_is_resized_as_pytorch_resizes_an_image(height, width):
    import torch

    layer = L.PatchEmbedding(2, 4, position="learned", input_size=(6, 8))
    found = layer(np.zeros((1, 2 * height, 2 * width, 1), "float32"))
    table = torch.from_numpy(array(layer.embeddings)).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(table, (height, width), mode="bicubic")
    assert_close(found, expected.flatten(2).permute(0, 2, 1).numpy())


@pytest.mark.parametrize("position", [None, "learned", "sinusoidal"])
def test_a_padded_image_gets_the_patches_that_it_gets_alone(position):
    small = floats(1, 4, 6, 3)
    layer = built(L.PatchEmbedding(2, 8, position), small)
    padded = np.pad(small, [(0, 0), (2, 2), (0, 4), (0, 0)], constant_values=np.nan)
    found = layer(padded, padding_mask=np.isfinite(padded[..., 0]))
    real = array(carried_mask(found)).astype(bool)
    assert_close(array(found)[real], layer(small)[0])


def test_a_patch_is_padding_only_if_all_of_it_is():
    model = keras.Sequential(
        [keras.Input((None, 1)), keras.layers.Masking(), L.PatchEmbedding(2, 4)]
    )
    x = np.array([[1, 1, 1, 0, 0, 0]], "float32")[..., None]
    assert array(carried_mask(model(x))).tolist() == [[1, 1, 0]]


def test_one_graph_takes_images_of_any_size():
    layer = L.PatchEmbedding(2, 4, "learned", input_size=4)
    model = randomize(keras.Sequential([keras.Input((None, None, 3)), layer, L.Pooling("max")]))
    for x in (floats(2, 4, 4, 3), floats(2, 2, 6, 3), floats(1, 6, 8, 3)):
        assert_close(model.predict(x, verbose=0), model(x))


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: L.PatchEmbedding(4, 8), (1, 8, 6, 3), r"patch_size=4` does not divide.*\(8, 6\)"),
        (lambda: L.PatchEmbedding((2, 2), 8), (1, 8, 3), "has 2 sizes"),
        (lambda: L.PatchEmbedding(1, 8), (1, 2, 2, 2, 2, 3), "1 or 2 or 3 axes"),
        (lambda: L.PatchEmbedding(0, 8), (1, 8, 3), "patch_size"),
        (lambda: L.PatchEmbedding(2, 8, "rotary"), (1, 8, 3), "position"),
        (lambda: L.PatchEmbedding(2, 8, "learned"), (1, None, 3), "input_size"),
    ],
)
def test_mistakes_are_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make()(keras.Input(batch_shape=shape))
