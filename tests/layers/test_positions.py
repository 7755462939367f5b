import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import array, assert_close, floats

pytestmark = pytest.mark.any_backend
Encoding = ktb.layers.SinusoidalPositionalEncoding


@given(st.sampled_from([1, 40]), st.sampled_from([1, 7, 10]), st.sampled_from([100, 10000]))
def test_equals_the_formula(length, width, max_wavelength):
    x = floats(2, length, width)
    expected = x + formulas.positions(length, width, max_wavelength)
    assert_close(Encoding(max_wavelength=max_wavelength)(x), expected)


def test_positions_can_be_given():
    positions = np.array([[0, 1, 0, 700]])
    encoded = Encoding()(np.zeros((1, 4, 6)), positions=positions)
    assert_close(encoded, formulas.positions(701, 6)[positions])


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "bfloat16", "mixed_float16"])
def test_angles_are_not_computed_in_16_bits(dtype):
    first_sine = array(Encoding(dtype=dtype)(np.zeros((1, 5000, 4))))[0, :, 0]
    assert_close(first_sine[256:258], np.array([-0.999, -0.573]), tolerance=3e-3)
    assert_close(first_sine, np.sin(np.arange(5000)), tolerance=5e-3)
