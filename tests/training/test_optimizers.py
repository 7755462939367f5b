import keras
import numpy as np
import pytest

from keras_transformer_blocks.training.muon import StackedMuon
from keras_transformer_blocks.training.optimizers import WarmupAdamW, has_scaled_muon
from tests.helpers import array, assert_close, floats

pytestmark = pytest.mark.any_backend
SHAPES = [(4, 6), (6, 4), (4, 6), (6,)]


def after_steps(optimizer, steps):
    variables = [keras.Variable(floats(*shape, seed=n)) for n, shape in enumerate(SHAPES)]
    for step in range(steps):
        gradients = [floats(*shape, seed=9 * step + n) for n, shape in enumerate(SHAPES)]
        optimizer.apply(list(map(keras.ops.convert_to_tensor, gradients)), variables)
    return np.concatenate([array(each).ravel() for each in variables])


@pytest.mark.skipif(not has_scaled_muon(), reason="needs Keras 3.13")
@pytest.mark.parametrize("options", [{}, {"nesterov": False}, {"gradient_accumulation_steps": 2}])
def test_stacked_muon_takes_the_steps_of_keras(options):
    kinds = (StackedMuon, keras.optimizers.Muon)
    assert_close(*(after_steps(kind(0.1, global_clipnorm=1.0, **options), 4) for kind in kinds))


def test_the_warm_up_scales_the_update_and_not_the_decay():
    optimizer = WarmupAdamW(4, learning_rate=0.1, weight_decay=0.5)
    expected = after_steps(keras.optimizers.AdamW(0.1 / 4, weight_decay=0.5 * 4), 1)
    assert_close(after_steps(optimizer, 1), expected, 1e-6)
    assert (array(optimizer.learning_rate), optimizer.weight_decay) == (pytest.approx(0.1), 0.5)
