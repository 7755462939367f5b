"""The hashed masks behave as independent draws would."""

import keras
import numpy as np
import pytest

from keras_transformer_blocks.layers.dropout import Dropout
from tests.helpers import array

pytestmark = pytest.mark.any_backend
ONES = np.ones((4, 128, 256), "float32")


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_each_value_is_dropped_alone_at_the_rate(rate):
    layer = Dropout(rate)
    first, again, other = (array(f(ONES, training=True)) for f in (layer, layer, Dropout(rate)))
    assert np.unique(first).tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = first == 0
    assert dropped.mean() == pytest.approx(rate, abs=0.005)
    for partner in (again, other, *(np.roll(first, 1, axis) for axis in range(3))):
        assert (dropped & (partner == 0)).mean() == pytest.approx(rate**2, abs=0.005)
    # As wide a spread as the binomial's, along a token and along a feature.
    for counts, size in ((dropped.sum(2), 256), (dropped.sum((0, 1)), 512)):
        assert counts.var() == pytest.approx(size * rate * (1 - rate), rel=0.25)


def test_it_does_nothing_outside_training():
    assert (array(Dropout(0.5)(ONES)) == 1).all()


def test_a_rate_in_a_tensor_drops_the_same_values():
    fixed, scheduled = Dropout(0.25, seed=1), Dropout(0.5, seed=1)
    scheduled.scheduled_rate = lambda: keras.ops.convert_to_tensor(0.25)
    expected = array(fixed(ONES, training=True))
    np.testing.assert_allclose(array(scheduled(ONES, training=True)), expected, rtol=1e-6)
