"""Keras's exports to LiteRT and ONNX give the same outputs in those runtimes, at any length."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, pad, randomize

pytestmark = pytest.mark.slow
M, L = ktb.models, ktb.layers
SHORT, LONG = pad([[5, 6, 7], [8]]), pad([[4, 5, 6, 7, 8, 9, 10, 11, 4], [0, 5, 0, 6], [7]])
SIZE = (12, 16, 1, 4, 16)


def of_layers():
    x = keras.Input((None, 8), name="ids")
    y = L.Encoder(1, 2, 8, position="rotary", blockwise_threshold=4)(keras.layers.Masking()(x))
    y = L.AddNorm(L.CrossAttention(2))(L.SinusoidalPositionalEncoding()(y), y)
    return keras.Model(x, keras.layers.Dense(3)(y))


def with_own_encoder():
    encoder = keras.Sequential([keras.Input((None,), dtype="int32"), L.TokenEmbedding(12, 6)])
    return M.EncoderDecoder(encoder, *SIZE)


MODELS = {
    "paper": lambda: M.Transformer(*SIZE),
    "modern": lambda: M.CausalLM(
        *SIZE,
        position="rotary",
        normalization="rms",
        activation="swiglu",
        num_key_value_heads=2,
        sliding_window=3,
        blockwise_threshold=4,
    ),
    "classifier": lambda: M.SequenceClassifier(*SIZE, position="learned", activation="gelu"),
    "tagger": lambda: M.TokenClassifier(*SIZE, position="relative", blockwise_threshold=4),
    "embedder": lambda: M.TextEncoder(*SIZE, position="alibi", pooling="first", unit_length=True),
    "own_encoder": with_own_encoder,
    "layers": of_layers,
}


def in_litert(path, inputs):
    from ai_edge_litert.interpreter import Interpreter  # only `make test-slow` installs these two

    runner = Interpreter(str(path)).get_signature_runner()
    (output,) = runner(
        **dict(zip(sorted(runner.get_input_details()), inputs, strict=True))
    ).values()
    return output


def in_onnx(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))[0]


RUNTIMES = {"litert": ("m.tflite", in_litert), "onnx": ("m.onnx", in_onnx)}


# The other models are converted before a release.
@pytest.mark.parametrize("form", RUNTIMES)
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in ("paper", "modern") else pytest.mark.release)
        for case in MODELS
    ],
)
def test_the_runtime_gives_the_models_outputs(form, case, tmp_path):
    name, run = RUNTIMES[form]
    model, is_pair = randomize(MODELS[case]()), case in ("paper", "own_encoder")
    batches = [SHORT, LONG]
    if case == "layers":
        batches = [floats(*ids.shape, 8) * (ids != 0)[..., None] for ids in batches]
        model(batches[0])  # Keras exports only a model that has been called
    model.export(tmp_path / name, format=form, verbose=False)
    for ids in batches:
        expected = array(model((ids, ids) if is_pair else ids))
        assert np.isfinite(expected).all()
        assert_close(run(tmp_path / name, [ids] * (1 + is_pair)), expected, 1e-3)
