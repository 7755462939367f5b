import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import assert_close

pytestmark = pytest.mark.any_backend
Embedding = ktb.layers.TokenEmbedding


@pytest.mark.parametrize(("scale", "factor"), [(False, 1), (True, 4)])
def test_looks_up_rows(scale, factor):
    layer, ids = Embedding(10, 16, scale_embeddings=scale), np.array([[9, 0, 3]])
    assert_close(layer(ids), factor * layer.get_weights()[0][ids])


def test_padding_id_sets_the_mask():
    ids = np.array([[1, 0, 3]])
    mask = Embedding(5, 4, padding_id=1).compute_mask(ids)
    assert keras.ops.convert_to_numpy(mask).tolist() == [[False, True, True]]
    assert Embedding(5, 4, padding_id=None).compute_mask(ids) is None


def test_float_ids_are_not_rounded_by_mixed_precision():
    layer = Embedding(1000, 4, dtype="mixed_bfloat16")
    assert_close(layer(np.array([[257.0, 999.0]], "float32")), layer(np.array([[257, 999]])), 0)


@pytest.mark.parametrize("bad", [10, -1])
def test_an_id_outside_the_vocabulary_is_never_another_ids_vector(bad):
    model = keras.Sequential([keras.Input((2,), dtype="int32"), Embedding(10, 4)])
    with pytest.raises(ValueError, match=f"id {bad} is outside.*vocabulary_size=10"):
        model(np.array([[9, bad]]))
    if keras.backend.backend() == "torch":
        return  # which always knows the ids, and so always raises
    model.compile(jit_compile=True)
    vectors = model.predict(np.array([[9, bad]]), verbose=0)[0]
    assert np.isfinite(vectors[0]).all() and np.isnan(vectors[1]).all()
