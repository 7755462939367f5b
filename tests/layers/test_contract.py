"""What every public layer promises, on every backend."""

import json

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers.attention import SelfAttention
from tests.helpers import array, assert_close, floats, pad, randomize, run_python

pytestmark = [
    pytest.mark.any_backend,
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.thinned("jax"),
]

L = ktb.layers
WIDTH, VOCABULARY = 8, 10
BLOCK = {"dropout": 0.1, "attention_dropout": 0.1, "activation_dropout": 0.1}
MODERN = {
    "position": "rotary",
    "normalization": "rms",
    "activation": "swiglu",
    "num_key_value_heads": 1,
    "sliding_window": 2,
    "norm_placement": "deep",
}
ONE_INPUT = {
    "positions": lambda **k: L.SinusoidalPositionalEncoding(
        pairing="halves", max_wavelength=50, **k
    ),
    "learned": lambda **k: L.LearnedPositionalEncoding(9, **k),
    "rotary": lambda **k: L.RotaryPositionalEncoding(pairing="interleaved", **k),
    "self_attention": lambda **k: L.MultiHeadSelfAttention(
        2, dropout=0.1, position=L.ALiBiBias(), **k
    ),
    "masked_attention": lambda **k: L.MaskedSelfAttention(
        3, head_dim=5, use_bias=False, position="relative", **k
    ),
    "feed_forward": lambda **k: L.FeedForward(12, activation="gelu", dropout=0.1, **k),
    "add_norm_around": lambda **k: L.AddNorm(
        L.MultiHeadSelfAttention(2, **k), norm_placement="pre", **k
    ),
    "encoder_block": lambda **k: L.EncoderBlock(2, 12, **BLOCK, **k),
    "decoder_only_block": lambda **k: L.DecoderBlock(2, 12, cross_attention=False, **MODERN, **k),
    "parallel_block": lambda **k: L.EncoderBlock(
        2,
        12,
        position=L.RotaryPositionalEncoding(rotated_dim=2, scaling=4.0),
        norm_placement="pre",
        parallel=True,
        normalize_output=True,
        use_bias="qkv",
        **k,
    ),
    "scaled_encoder": lambda **k: L.Encoder(
        2, 2, 12, qk_norm="layer", layer_scale=0.5, drop_path=0.01, kernel_regularizer="l2", **k
    ),
    "encoder": lambda **k: L.Encoder(2, 2, 12, norm_placement="pre", activation="silu", **k),
    "patches": lambda **k: L.PatchEmbedding(1, WIDTH, position="learned", input_size=4, **k),
    "tokens": lambda **k: L.LearnedTokens(MORE_POSITIONS["tokens"], **k),
    "axial": lambda **k: L.Axial(L.MultiHeadSelfAttention(2, **k), **k),
    "experts": lambda **k: L.MixtureOfExperts(2, 12, activation="swiglu", **k),
}
MORE_POSITIONS = {"tokens": 2}
TWO_INPUTS = {
    "add_norm": lambda **k: L.AddNorm(dropout=0.1, epsilon=1e-4, **k),
    "cross_attention": lambda **k: L.CrossAttention(2, attention_scale=1.0, **k),
    "add_norm_around_cross": lambda **k: L.AddNorm(L.CrossAttention(2, **k), **k),
    "decoder_block": lambda **k: L.DecoderBlock(2, 12, **BLOCK, **k),
    "decoder": lambda **k: L.Decoder(
        1, 2, 12, norm_placement="pre", normalize_input=True, activation="gelu_approximate", **k
    ),
}
EMBEDDING = {
    "embedding": lambda **k: L.TokenEmbedding(VOCABULARY, WIDTH, scale_embeddings=True, **k)
}
CASES = {**EMBEDDING, **ONE_INPUT, **TWO_INPUTS}
each_layer = pytest.mark.parametrize("case", CASES)

IDS, CONTEXT_IDS = [[5, 6, 7], [1, 2, 3]], [[4, 9, 8, 7, 6], [2, 2, 3, 4, 5]]


def apply(layer, x, context):
    if isinstance(layer, L.AddNorm) and layer.sublayer is None:
        return layer(x, keras.ops.tanh(x))
    inner = getattr(layer, "sublayer", layer)
    takes_context = isinstance(inner, L.CrossAttention) or getattr(layer, "has_cross_attention", 0)
    return layer(x, context) if takes_context else layer(x)


class Subclassed(keras.Model):
    """Ids to one vector a row. The pooling shows whether the layer passed the mask on."""

    def __init__(self, case, dtype=None):
        super().__init__(dtype=dtype)
        self.embed = EMBEDDING["embedding"](dtype=dtype)
        self.layer = None if case in EMBEDDING else CASES[case](dtype=dtype)
        # Keras 3.12 would drop the mask as it casts the input to another dtype.
        self.pool = L.Pooling(dtype=dtype)

    def call(self, inputs):
        x, context = map(self.embed, inputs)
        return self.pool(x if self.layer is None else apply(self.layer, x, context))


def functional(case, dtype=None):
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    parts = Subclassed(case, dtype)
    unused = keras.ops.cast(keras.ops.sum(inputs[1], axis=1, keepdims=True), "float32") * 0
    return keras.Model(inputs, parts.call(inputs) + unused)


def test_every_public_layer_has_a_case():
    layers = [make() for make in CASES.values()]
    layers += [layer.position for layer in layers if isinstance(layer, SelfAttention)]  # of logits
    layers.append(Subclassed("embedding").pool)
    assert {type(layer).__name__ for layer in layers} == set(L.__all__)


@each_layer
def test_config_round_trips_through_json(case):
    layer = CASES[case]()
    serialized = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    assert keras.saving.deserialize_keras_object(serialized).get_config() == layer.get_config()


@pytest.mark.parametrize("case", [*ONE_INPUT, *TWO_INPUTS])
@pytest.mark.parametrize("dtype", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_symbolic_and_eager_calls_agree(case, dtype):
    layer = CASES[case](dtype=dtype)
    symbolic = apply(layer, keras.Input((None, WIDTH)), keras.Input((None, 6)))
    eager = apply(layer, floats(2, 3, WIDTH), floats(2, 5, 6))
    assert symbolic.shape == (None, None, WIDTH)
    assert tuple(eager.shape) == (2, 3 + MORE_POSITIONS.get(case, 0), WIDTH)
    assert symbolic.dtype == keras.backend.standardize_dtype(eager.dtype) == layer.compute_dtype
    assert all(weight.dtype == "float32" for weight in layer.weights)


@each_layer
@pytest.mark.parametrize("build", [Subclassed, functional])
def test_padding_changes_nothing(case, build):
    model = build(case)
    unpadded = [pad(IDS), pad(CONTEXT_IDS)]
    model(unpadded)
    randomize(model)
    assert_close(model([pad(IDS, 6), pad(CONTEXT_IDS, 7)]), model(unpadded))


@pytest.mark.parametrize("case", ONE_INPUT)
def test_sequential_beside_stock_layers_on_floats(case):
    stock = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, 3)),
            stock.Masking(),
            stock.Dense(WIDTH),
            CASES[case](),
            stock.Dense(WIDTH),
            CASES[case](),
            stock.GlobalAveragePooling1D(),
        ]
    )
    series = floats(2, 4, 3)
    assert_close(randomize(model)(np.pad(series, [(0, 0), (0, 3), (0, 0)])), model(series))


@each_layer
def test_fit_moves_weights_and_stays_finite_on_a_row_of_padding(case):
    parts = Subclassed(case, "mixed_float16")  # the precision that overflows first
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    x, context = map(parts.embed, inputs)
    output = x if parts.layer is None else apply(parts.layer, x, context)
    model = keras.Model(inputs, [output, context])
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), ["mse", None], auto_scale_loss=False)
    data = [pad([*IDS, []], 4), pad([*CONTEXT_IDS, []])]
    targets = [floats(3, 4 + MORE_POSITIONS.get(case, 0), WIDTH), floats(3, 5, WIDTH)]
    history = model.fit(data, targets, verbose=0)
    assert np.isfinite(history.history["loss"][0])
    assert np.isfinite(array(model(data)[0])).all()
    for weight, old in zip(model.weights, before, strict=True):
        assert np.isfinite(array(weight)).all(), weight.path
        if "key/bias" not in weight.path:  # softmax does not see it
            assert (array(weight) != old).any(), weight.path


@each_layer
@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_is_near_float32(case, dtype):
    exact, mixed = functional(case), functional(case, dtype)
    mixed.set_weights(exact.get_weights())
    data = [pad(IDS, 5), pad(CONTEXT_IDS, 6)]
    assert_close(mixed(data), exact(data), tolerance=0.06)


@pytest.mark.only_on("tensorflow", "torch")
def test_every_layer_reloads_in_a_new_process(tmp_path):
    data = [pad(IDS, 5), pad(CONTEXT_IDS, 6)]
    np.savez(tmp_path / "data.npz", *data)
    expected = {}
    for case in CASES:
        model = randomize(functional(case))
        model.save(tmp_path / f"{case}.keras")
        expected[case] = array(model(data))
    script = """
import json, sys, warnings, keras, numpy, keras_transformer_blocks
warnings.simplefilter("error", UserWarning)
data = list(numpy.load("data.npz").values())
outputs = {case: keras.saving.load_model(case + ".keras")(data) for case in sys.argv[1:]}
print(json.dumps({case: keras.ops.convert_to_numpy(y).tolist() for case, y in outputs.items()}))
"""
    outputs = json.loads(run_python("-c", script, *CASES, cwd=tmp_path))
    for case in CASES:
        assert_close(np.array(outputs[case]), expected[case], tolerance=1e-5)


@pytest.mark.parametrize("case", [*ONE_INPUT, *TWO_INPUTS])
def test_a_wrong_shape_is_named(case):
    with pytest.raises(ValueError, match=r"needs `inputs`.*got.*\(5,\)"):
        apply(CASES[case](), floats(5), floats(2, 5, WIDTH))
    layer = CASES[case]()
    apply(layer, floats(2, 3, WIDTH), floats(2, 5, WIDTH))
    if layer.weights:
        with pytest.raises(ValueError, match="with 8 features; got 4"):
            apply(layer, floats(2, 3, 4), floats(2, 5, WIDTH))


@each_layer
def test_an_unknown_option_is_named(case):
    with pytest.raises(ValueError, match="drop_out"):
        CASES[case](drop_out=0.1)
