import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import array, assert_close, floats

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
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


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_positions_keep_their_fractions(dtype):
    positions = np.array([[0, 0.5, 1.7, 1000.3]])
    layer = ktb.layers.SinusoidalPositionalEncoding(dtype=dtype)
    assert_close(layer(np.zeros((1, 4, 4)), positions=positions)[..., 0], np.sin(positions), 0.005)
    rotary = ktb.layers.RotaryPositionalEncoding(dtype=dtype)
    turned = rotary(np.tile([1.0, 0], (1, 4, 1)), positions=positions)
    assert_close(turned[..., 1], np.sin(positions), 0.005)
    alibi = ktb.layers.ALiBiBias(dtype=dtype)
    bias = alibi(
        np.zeros((1, 8, 4, 4)), query_positions=positions + 1000, key_positions=positions + 1000
    )
    assert_close(bias[0, 0, 0, :3], -positions[0, :3] / 2, 0.005)


def test_fractions_reach_the_positions_inside_a_saved_mixed_precision_stack(tmp_path):
    x, times = keras.Input((3, 8)), keras.Input((3,))
    encoder = ktb.layers.Encoder(1, 2, 8, position="rotary", dtype="mixed_bfloat16")
    keras.Model([x, times], encoder(x, positions=times)).save(tmp_path / "m.keras")
    model, near = keras.saving.load_model(tmp_path / "m.keras"), np.array([[0, 0.5, 1.75]])
    inputs = floats(1, 3, 8)
    assert_close(model([inputs, near + 1000]), model([inputs, near]), 0.03)
    assert np.abs(array(model([inputs, near])) - array(model([inputs, near // 1]))).max() > 0.1


@pytest.mark.parametrize("position", ["learned", "relative"])
def test_a_table_refuses_fractions_and_takes_whole_floats(position):
    encoder, x = ktb.layers.Encoder(1, 2, 8, position=position), floats(1, 3, 8)
    assert_close(encoder(x, positions=np.array([[0.0, 1, 2]])), encoder(x))
    with pytest.raises(ValueError, match="needs whole `positions`"):
        encoder(x, positions=np.array([[0, 0.5, 1.7]]))


def test_a_users_position_layer_gets_a_tensor():
    class Shifted(Encoding):
        def call(self, inputs, positions=None):
            return super().call(inputs, positions=positions + 2)

    encoder = ktb.layers.Encoder(
        1, 2, 8, position=Shifted(dtype="mixed_bfloat16"), dtype="mixed_bfloat16"
    )
    plain = ktb.layers.Encoder(1, 2, 8, position="sinusoidal", dtype="mixed_bfloat16")
    x, positions = floats(1, 2, 8), np.array([[0.5, 1.0]])
    found = encoder(x, positions=positions)
    plain(x)
    plain.set_weights(encoder.get_weights())
    assert_close(found, plain(x, positions=positions + 2))
