"""What a Keras user expects of any layer: freezing, precision, initializers and regularizers."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import array, assert_close, floats, randomize
from tests.parts import Experts

pytestmark = [pytest.mark.any_backend, pytest.mark.only_on("tensorflow", "torch")]
L = ktb.layers
X = floats(2, 5, 8)
FROZEN = {
    "attention": lambda **k: L.MaskedSelfAttention(2, position="relative", qk_norm="rms", **k),
    "feed_forward": lambda **k: L.FeedForward(8, activation="swiglu", **k),
    "add_norm": lambda **k: L.AddNorm(Experts(8), layer_scale=0.1, **k),
    "block": lambda **k: L.EncoderBlock(2, feed_forward=Experts(8), **k),
    "stack": lambda **k: L.Encoder(2, 2, 8, position="learned", norm_placement="pre", **k),
    "blocks": lambda **k: L.Encoder(blocks=[L.EncoderBlock(2, 8), Experts(8)], **k),
}


def sequential(*layers):
    return keras.Sequential([keras.Input((5, 8)), *layers])


def flags(model):
    return [weight.trainable for weight in model.weights]


@pytest.mark.parametrize("case", FROZEN)
def test_a_frozen_layer_has_nothing_to_train_also_in_a_clone(case):
    later = FROZEN[case]()
    later.trainable = False
    model = sequential(FROZEN[case](trainable=False), later)
    assert model.weights and not model.trainable_variables
    assert not keras.models.clone_model(model).trainable_variables
    for layer in model.layers:
        layer.trainable = True
    assert all(flags(model))


def test_frozen_sublayers_stay_frozen_and_thawed_ones_thawed(tmp_path):
    first, second = (
        L.Encoder(2, 2, 8),
        L.Encoder(blocks=[L.EncoderBlock(2, feed_forward=Experts(8, trainable=False))]),
    )
    first.trainable = False
    first.blocks[1].trainable = True
    model = sequential(first, second)
    first.blocks[1].self_attention.key_dense.trainable = False
    second.blocks[0].feed_forward.router.trainable = True  # its name differs in a copy
    assert not any(flags(first.blocks[0]) + flags(second.blocks[0].feed_forward.experts))
    assert sum(flags(first.blocks[1])) == len(first.blocks[1].weights) - 2
    model.save(tmp_path / "model.keras")
    for copy in (
        keras.saving.load_model(tmp_path / "model.keras"),
        keras.models.clone_model(model),
    ):
        assert flags(copy) == flags(model)


def test_a_part_cannot_be_replaced():
    stack = L.Encoder(1, 2, 8)
    with pytest.raises(ValueError, match="cannot be replaced"):
        stack.blocks[0] = L.EncoderBlock(2, 8)
    for owner, name in (
        (stack, "blocks"),
        (stack.blocks[0], "feed_forward"),
        (stack.blocks[0].self_attention, "logit_modifier"),
    ):
        with pytest.raises(ValueError, match=f"`{name}` cannot be replaced"):
            setattr(owner, name, keras.layers.Dense(8))


def test_a_new_precision_reaches_the_sublayers_until_they_are_built():
    stack, expected = L.Encoder(1, 2, 8), L.Encoder(1, 2, 8, dtype="mixed_bfloat16")
    stack.dtype_policy = "mixed_bfloat16"
    stack(X), expected(X)
    assert stack.blocks[0].feed_forward.output_dense.compute_dtype == "bfloat16"
    assert_close(randomize(stack)(X), randomize(expected)(X), 0)
    with pytest.raises(ValueError, match="`dtype_policy` cannot change"):
        stack.dtype_policy = "float32"


def test_every_kernel_has_the_initializer_and_the_regularizer():
    options = {
        "kernel_initializer": keras.initializers.RandomNormal(5, 0.01),
        "kernel_regularizer": "l2",
    }
    model = keras.models.clone_model(sequential(L.Encoder(1, 2, 8, activation="swiglu", **options)))
    kernels = [array(each) for each in model.weights if each.name == "kernel"]
    assert len({each.tobytes() for each in kernels}) == 7 and np.allclose(kernels, 5, atol=0.1)
    assert_close(sum(model.losses), 0.01 * np.square(kernels).sum())


def test_layer_scale_multiplies_the_branch():
    add_norm = L.AddNorm(L.FeedForward(4), norm_placement="pre", layer_scale=0.25)
    y = add_norm(X)
    assert_close(y, X + 0.25 * array(add_norm.sublayer(add_norm.norm(X))))
    assert add_norm.scale.trainable and tuple(add_norm.scale.shape) == (8,)


def test_drop_path_drops_whole_rows_and_rises_with_depth():
    add_norm, ones = L.AddNorm(normalization=None, drop_path=0.25), np.ones((2000, 2, 3), "float32")
    y = array(add_norm(0 * ones, ones, training=True))
    assert (y == y[:, :1, :1]).all() and np.allclose(np.unique(y), [0, 4 / 3])
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert_close(add_norm(0 * ones, ones), ones)
    rates = [
        block.feed_forward_norm.drop_path for block in L.Encoder(3, 2, 8, drop_path=0.2).blocks
    ]
    assert rates == pytest.approx([0, 0.1, 0.2])


def test_add_norm_passes_call_arguments_on():
    add_norm, mask = L.AddNorm(L.MultiHeadSelfAttention(2)), np.tril(np.ones((5, 5), bool))
    y, scores = add_norm(X, attention_mask=mask, return_attention_scores=True)
    attended = formulas.attention(add_norm.sublayer, X, X, causal=True)
    assert_close(y, formulas.layer_norm(add_norm.norm, X + attended))
    assert not np.triu(array(scores), 1).any()
    with pytest.raises(ValueError, match="`attention_mask` is for a `sublayer` whose"):
        L.AddNorm(L.FeedForward(4))(X, attention_mask=mask)


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_add_norm_has_one_activity_penalty(is_wrapped):
    x, ffn = keras.Input((5, 8)), L.FeedForward(4)
    add_norm = L.AddNorm(
        ffn if is_wrapped else None, norm_placement="pre", activity_regularizer="l2"
    )
    model = keras.Model(
        x, add_norm(x) if is_wrapped else add_norm(x, ffn(add_norm.sublayer_input(x)))
    )
    y = array(model(X[:1]))
    (penalty,) = model.losses
    assert_close(penalty, 0.01 * np.square(y).sum())


@pytest.mark.parametrize(
    "make",
    [
        L.SinusoidalPositionalEncoding,
        L.LearnedPositionalEncoding,
        L.RotaryPositionalEncoding,
        lambda: L.Encoder(1, 2, 8, position="sinusoidal"),
        lambda: L.Encoder(1, 2, 8, position=L.LearnedPositionalEncoding()),
    ],
)
def test_positions_count_from_the_first_real_step_unless_a_stored_config_did_not(make):
    layer, real = make(), np.array([[0, 0, 1, 0, 1]], bool)
    padded = keras.layers.Masking()(X[:1] * real[..., None])
    found = array(layer(padded))[real]
    assert_close(found, array(layer(padded, positions=np.array([[0, 0, 0, 1, 2]])))[real])

    def without_argument(config):
        own = {k: without_argument(v) if isinstance(v, dict) else v for k, v in config.items()}
        return {name: value for name, value in own.items() if name != "skip_leading_padding"}

    old = type(layer).from_config(without_argument(layer.get_config()))
    old = type(layer).from_config(old.get_config())
    assert_close(array(old(padded))[real], array(old(padded, positions=np.arange(5)[None]))[real])


@pytest.mark.parametrize("value", [0, -999])
def test_a_masked_row_changes_no_gradient_in_float16(value):
    results = []
    for rows in (1, 2):
        x = keras.Input((5, 8))
        stack = L.Encoder(2, 2, 8, dtype="mixed_float16")
        y = stack(keras.layers.Masking(value, dtype="mixed_float16")(x))
        model = keras.Model(
            x, keras.ops.sum(keras.ops.cast(y, "float32") * floats(5, 8), axis=(1, 2))
        )
        model.set_weights(
            [0.3 * floats(*w.shape) if w.ndim > 1 else w for w in model.get_weights()]
        )
        loss = keras.losses.MeanAbsoluteError("sum")
        model.compile(keras.optimizers.SGD(0.01), loss, auto_scale_loss=False, run_eagerly=True)
        model.train_on_batch(np.stack([X[0], 0 * X[0] + value])[:rows], np.full((rows, 1), 99.0))
        results.append(model.get_weights())
    for alone, beside_padding in zip(*results, strict=True):
        assert_close(beside_padding, alone, 1e-3)


@pytest.mark.parametrize("mode", ["mean", "max", "first", "last"])
def test_pooling_reads_real_positions_and_gives_zeros_without_any(mode):
    real, rows = np.array([[0, 1, 0, 1, 0], [0] * 5], bool), X[0, [1, 3]]
    expected = {"mean": rows.mean(0), "max": rows.max(0), "first": rows[0], "last": rows[1]}[mode]
    found = L.Pooling(mode)(np.where(real[..., None], X, np.nan), mask=real)
    assert_close(found, np.stack([expected, np.zeros(8)]))
    assert_close(L.Pooling(mode)(X[:, :0]), np.zeros((2, 8)))


def test_a_summary_shows_each_block():
    lines = []
    sequential(L.Encoder(2, 2, 8)).summary(
        expand_nested=True, print_fn=lambda text, **_: lines.append(text)
    )
    assert "block_0" in lines[0] and "block_1" in lines[0]
