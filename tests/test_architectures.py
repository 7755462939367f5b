"""Each model of docs/architectures.md builds from public names, trains and reloads."""

import keras
import numpy as np
import pytest

from tests.helpers import architectures, array, assert_close, built_architecture, floats, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.slow]


def rows_for(model):
    random = np.random.default_rng(0)
    if not hasattr(model, "inputs"):
        return random.integers(4, 50, (2, 6))
    shapes = [(2, *(size or 6 for size in each.shape[1:])) for each in model.inputs]
    rows = [
        random.integers(1, 4, shape, "int32") if each.dtype == "int32" else floats(*shape)
        for each, shape in zip(model.inputs, shapes, strict=True)
    ]
    return rows if len(rows) > 1 else rows[0]


@pytest.mark.eager
@pytest.mark.thinned("jax", "torch")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("title", architectures())
def test_it_is_short_and_trains_and_reloads(title, tmp_path):
    code = architectures()[title]
    assert len(code.splitlines()) <= 25 and "._" not in code and "import" not in code
    model = built_architecture(title)["model"]
    rows = rows_for(model)
    before = array(model(rows))
    if hasattr(model, "inputs"):
        model.compile("sgd", "mse")
        model.fit(rows, floats(*before.shape), verbose=0)
    else:
        model.compile("sgd")
        model.fit(rows, rows, verbose=0)
    after = array(model(rows))
    assert np.isfinite(after).all() and np.abs(after - before).max() > 1e-5
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(rows), after)


def test_a_swin_pixel_sees_its_shifted_window_and_nothing_that_wrapped_round():
    model = randomize(built_architecture("Swin block")["model"])
    x = np.repeat(floats(1, 8, 8, 32), 3, axis=0)
    x[1, 3, 4] = x[2, 0, 7] = floats(32, seed=1)
    y = array(model(x))
    expected = np.zeros((2, 8, 8), bool)
    expected[0, 2:6, 2:6] = expected[1, :2, 6:] = True
    np.testing.assert_array_equal(np.abs(y[1:] - y[0]).max(-1) > 1e-5, expected)
