import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.copying import copy_model
from tests.helpers import array, assert_close, pad, randomize

pytestmark = [
    pytest.mark.any_backend,
    pytest.mark.filterwarnings("ignore:.*quantiz"),
    pytest.mark.thinned("jax"),
]
M, IDS = ktb.models, pad([[5, 6, 7], [8, 9]])
slow = pytest.mark.slow


@keras.saving.register_keras_serializable(package="tests")
class Own(keras.Model):
    """Its layers appear in no config."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embed, self.encoder = ktb.layers.TokenEmbedding(12, 16), ktb.layers.Encoder(1, 2, 16)

    def call(self, ids):
        return self.encoder(self.embed(ids))


def functional():
    ids = keras.Input((None,), dtype="int32")
    x = ktb.layers.TokenEmbedding(12, 16)(ids)
    return keras.Model(ids, ktb.layers.DecoderBlock(2, 16, activation="swiglu")(x, x))


MODELS = {
    "classifier": lambda: M.SequenceClassifier(12, 16, 1, 2, 16, head_activation="tanh"),
    "transformer": lambda: M.Transformer(12, 16, 1, 2, 16, activation="geglu"),
    "masked": lambda: M.MaskedLM(12, 16, 1, 2, 16, head_activation="gelu"),
    "functional": functional,
    "subclassed": Own,
}


def kernel_dtypes(model):
    return {weight.dtype for weight in model.weights if weight.name == "kernel"}


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        *(
            pytest.param(case, "int8", marks=[] if case == "classifier" else slow)
            for case in MODELS
        ),
        *(pytest.param("classifier", mode, marks=slow) for mode in ("int4", "float8")),
    ],
)
def test_it_quantizes_every_projection_and_reloads(case, mode, tmp_path):
    model, inputs = MODELS[case](), (IDS, IDS) if case == "transformer" else IDS
    model(inputs)
    exact = array(randomize(model)(inputs))
    model.quantize(mode)
    found = array(model(inputs))
    assert mode == "float8" or "float32" not in kernel_dtypes(model)
    assert 0 < np.abs(found - exact).max() < (0.05 if mode == "int8" else 0.5) * np.abs(exact).max()
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert kernel_dtypes(loaded) == kernel_dtypes(model)
    assert_close(loaded.predict(inputs, verbose=0), found, 1e-3)


@slow
def test_quantized_weights_load_into_a_model_that_has_run_and_float_ones_are_quantized(tmp_path):
    model, other = randomize(MODELS["classifier"]()), MODELS["classifier"]()
    other.predict(IDS, verbose=0)
    other.save_weights(tmp_path / "float.weights.h5")
    model.quantize("int8", filters="query|key")
    model.save_weights(tmp_path / "int8.weights.h5")
    other.load_weights(tmp_path / "int8.weights.h5")
    assert kernel_dtypes(other) == {"int8", "float32"}
    assert_close(other.predict(IDS, verbose=0), model(IDS), 1e-3)
    exact = MODELS["classifier"]()
    exact.load_weights(tmp_path / "float.weights.h5")
    exact.quantize("int8", filters="query|key")
    model.load_weights(tmp_path / "float.weights.h5")
    assert_close(model(IDS), exact(IDS))


@slow
def test_a_users_model_that_has_predicted_goes_on_with_the_loaded_weights(tmp_path):
    model, other = randomize(functional()), functional()
    other.predict(IDS, verbose=0)
    model.quantize("int8")
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    assert_close(other.predict(IDS, verbose=0), model(IDS), 0.02)


@slow
def test_adapters_learn_on_a_quantized_model_reload_and_merge(tmp_path):
    model = randomize(M.CausalLM(12, 16, 1, 2, 16))
    model.quantize("int8")
    model.enable_lora(2)
    model.compile(keras.optimizers.Adam(0.02))
    losses = model.fit(IDS, IDS, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.01
    model.save(tmp_path / "m.keras")
    assert_close(keras.saving.load_model(tmp_path / "m.keras")(IDS), model(IDS))
    merged = copy_model(model)
    assert kernel_dtypes(merged) == {"int8"} and merged.lora_rank is None
    assert_close(merged(IDS), model(IDS), 0.05)


@pytest.mark.parametrize("mode", ["gptq", "awq"])
def test_calibrating_modes_are_refused(mode):
    with pytest.raises(ValueError, match='Use "int8" or "int4"'):
        MODELS["classifier"]().quantize(mode)
