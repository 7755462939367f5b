"""Exports of models with a user's parts inside, under TF Serving's conditions."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.serving.copies import changed_copy
from keras_transformer_blocks.serving.int8 import Int8Products
from tests.helpers import array, assert_close, floats, pad, randomize
from tests.models.test_own_parts import IDS, LABELS, MODELS, PROMPTS, language_model
from tests.serving.client import serve

SPEC = keras.InputSpec(shape=(None, None), dtype="int32")


def uncached_search(model, prompt, steps):
    ids = list(prompt)
    while len(ids) < len(prompt) + steps and ids[-1] != model.end_id:
        logits = array(model(pad([ids])))[0, -1]
        logits[[model.padding_id, model.start_id]] = -np.inf
        ids.append(int(logits.argmax()))
    return pad([ids[len(prompt) :]], steps)[0].tolist()


@pytest.mark.slow
def test_a_trained_and_reloaded_model_serves_the_tokens_of_an_uncached_search(tmp_path):
    trained = language_model()
    trained.compile(keras.optimizers.Adam(0.03))
    trained.fit(IDS, LABELS, epochs=40, verbose=0)
    trained.save(tmp_path / "model.keras")
    models = [keras.saving.load_model(tmp_path / "model.keras")]
    models += [randomize(MODELS[case](), scale=1.0) for case in ("own caches", "no cache")]
    exports = [
        ktb.serving.export_search(model, tmp_path / str(number), SPEC, max_new_tokens=4)
        for number, model in enumerate(models)
    ]
    request = {"all": ("serving_default", {"inputs": pad(PROMPTS).tolist()})}
    replies = serve(dict.fromkeys(exports, request))
    for model, export in zip(models, exports, strict=True):
        expected = [uncached_search(model, prompt, 4) for prompt in PROMPTS]
        assert replies[export]["all"]["ids"] == expected
    assert replies[exports[0]]["all"]["ids"][0] == [8, 3, 0, 0]


def test_int8_goes_into_a_copy_that_shares_the_weights_and_needs_no_config():
    class Unsaved(keras.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = {"only": [inner]}

        def call(self, inputs):
            return self.inner["only"][0](inputs)

    x, inputs = keras.Input((None, 32)), floats(2, 3, 32)
    graph = keras.Model(x, 2 * keras.Sequential([ktb.layers.FeedForward(32)])(x))
    model = Unsaved(graph)
    int8 = Int8Products(model, simulated=True)
    exact = array(model(inputs))
    copy = changed_copy(model, int8.methods_for)
    assert_close(copy(inputs), exact, 0.1)
    assert all(id(each) in int8.copied for each in model.weights if each.name == "kernel")
    assert list(map(id, copy.weights)) == list(map(id, model.weights))
    assert_close(model(inputs), exact, 0)
