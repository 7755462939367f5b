"""A block takes its sublayers and a stack its blocks, each any Keras layer."""

import json

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import array, assert_close, floats, randomize
from tests.layers.test_stepping import in_steps
from tests.parts import ByColumn, Experts, RunningSum, SoftCap, SteppingSum, Wrapped, register

pytestmark = [
    pytest.mark.any_backend,
    pytest.mark.thinned("jax"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
L = ktb.layers
X, CONTEXT = floats(2, 5, 8), floats(2, 3, 6, seed=1)
REAL = np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]], bool)
SEGMENTS = np.array([[1, 1, 2, 2, 2]] * 2)


def built(layer, *context):
    layer(X, *context)
    return randomize(layer)


def causal_block(**parts):
    sizes = {"self_attention": {"num_heads": 2}, "feed_forward": {"intermediate_dim": 8}}
    own = {k: v for name, size in sizes.items() if name not in parts for k, v in size.items()}
    return L.DecoderBlock(cross_attention=False, **own, **parts)


def functional(layer):
    x = keras.Input((None, 8))
    return keras.Model(x, layer(x))


def test_a_block_runs_the_parts_that_it_was_given():
    mixer, ffn = RunningSum(), keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(8)])
    block = built(L.EncoderBlock(self_attention=mixer, feed_forward=ffn, norm_placement="pre"))
    assert block.self_attention is mixer and block.feed_forward is ffn
    h = formulas.residual(block.self_attention_norm, X, lambda x: array(mixer(x)))
    assert_close(block(X), formulas.residual(block.feed_forward_norm, h, lambda x: array(ffn(x))))


def test_a_decoder_block_need_not_be_causal_or_have_self_attention():
    block = built(L.DecoderBlock(2, 8, self_attention=L.MultiHeadSelfAttention(2)), CONTEXT)
    assert_close(block(X, CONTEXT), formulas.block(block, X, CONTEXT, causal=False))
    block, bias = built(L.DecoderBlock(2, 8, self_attention=False), CONTEXT), floats(5, 3)
    attended = block.cross_attention(X, CONTEXT, attention_bias=bias)
    h = formulas.layer_norm(block.cross_attention_norm, X + array(attended))
    y, scores = block(X, CONTEXT, attention_bias=bias, return_attention_scores=True)
    assert_close(y, block.feed_forward_norm(h, block.feed_forward(h)))
    assert tuple(scores.shape) == (2, 2, 5, 3)


def test_a_part_gets_the_arguments_that_it_declares():
    seen = {}

    class Watching(keras.Layer):
        def call(self, inputs, padding_mask, positions=None, training=None):
            seen.update(padding_mask=padding_mask, positions=positions, training=training)
            return inputs

    class PassingOn(L.EncoderBlock):
        def call(self, inputs, **kwargs):
            return 2 * super().call(inputs, **kwargs)

    stack = L.Encoder(blocks=[PassingOn(2, feed_forward=Watching())])
    stack(X, padding_mask=REAL, positions=SEGMENTS, training=True)
    assert_close(seen["padding_mask"], REAL)
    assert_close(seen["positions"], SEGMENTS)
    assert seen["training"] is True


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.layers.Conv1D(8, 3, padding="same"),
        lambda: keras.layers.GRU(8, return_sequences=True),
        lambda: Wrapped(L.MultiHeadSelfAttention(2)),
    ],
    ids=["convolution", "recurrent", "wrapped"],
)
def test_padding_does_not_reach_real_positions_through_a_part_that_knows_none(make):
    stack = built(L.Encoder(blocks=[L.EncoderBlock(2, feed_forward=make()), make()]))
    y = array(stack(np.where(REAL[..., None], X, np.nan), padding_mask=REAL))
    assert_close(y[0, 2:], stack(X[:1, 2:])[0])
    assert_close(y[1, :4], stack(X[1:, :4])[0])


def test_packed_rows_stay_apart_or_are_refused():
    block = built(L.EncoderBlock(2, feed_forward=Experts(8)))
    assert_close(block(X, segment_ids=SEGMENTS)[:, 2:], block(X[:, 2:]))
    for mixing in (
        L.EncoderBlock(2, feed_forward=RunningSum()),
        L.EncoderBlock(2, 8, normalization=keras.layers.GroupNormalization(2)),
        L.Encoder(blocks=[RunningSum()]),
    ):
        with pytest.raises(ValueError, match=r"mixes positions.*`segment_ids`"):
            mixing(X, segment_ids=SEGMENTS)


def test_a_stack_of_blocks_equals_one_of_sizes():
    options = {"norm_placement": "pre", "normalization": "rms"}
    blocks = [L.DecoderBlock(2, 8, **options) for _ in range(2)]
    given = built(L.Decoder(blocks=blocks, position="learned"), CONTEXT)
    made = built(L.Decoder(2, 2, 8, position="learned", **options), CONTEXT)
    y, states = given(X, CONTEXT, return_hidden_states=True)
    assert_close(y, made(X, CONTEXT))
    assert_close(states[1], blocks[1](states[0], CONTEXT))
    assert_close(y, given.final_norm(states[1]))


def test_a_normalization_is_copied_for_each_place():
    norm = keras.layers.LayerNormalization(epsilon=1e-5)
    stack = built(L.Encoder(2, 2, 8, normalization=norm, norm_placement="pre"))
    assert not norm.built and isinstance(stack.final_norm, keras.layers.LayerNormalization)
    assert_close(stack(X), built(L.Encoder(2, 2, 8, norm_placement="pre"))(X))


@pytest.mark.parametrize("how", ["save", "clone", "config"])
def test_a_part_that_is_given_twice_stays_one(how, tmp_path):
    ffn, twice = Experts(8), L.EncoderBlock(2, 8, logit_modifier=SoftCap())
    blocks = [
        L.EncoderBlock(2, feed_forward=ffn),
        twice,
        L.EncoderBlock(2, feed_forward=ffn),
        twice,
    ]
    model = randomize(functional(L.Encoder(blocks=blocks)))
    if how == "save":
        model.save(tmp_path / "model.keras")
        copy = keras.saving.load_model(tmp_path / "model.keras")
    else:
        config = json.loads(json.dumps(model.layers[1].get_config()))
        stack = L.Encoder.from_config(config)
        copy = keras.models.clone_model(model) if how == "clone" else functional(stack)
        copy.set_weights(model.get_weights())
    first, second, third, fourth = copy.layers[1].blocks
    assert first.feed_forward is third.feed_forward is not ffn and second is fourth
    assert_close(copy(X), model(X))


def test_so_does_one_that_two_layers_of_a_saved_model_share(tmp_path):
    ffn = keras.layers.Dense(8)
    model = keras.Sequential(
        [keras.Input((5, 8)), *(L.EncoderBlock(2, feed_forward=ffn) for _ in "ab")]
    )
    model.save(tmp_path / "model.keras")
    first, second = keras.saving.load_model(tmp_path / "model.keras").layers
    assert first.feed_forward is second.feed_forward


@register
class Restless(keras.Layer):
    """It draws twice, keeps statistics and adds a loss."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dropout, self.norm = (
            keras.layers.Dropout(0.3, seed=1),
            keras.layers.BatchNormalization(),
        )
        self.experts = Experts(8)

    def call(self, inputs):
        return self.dropout(self.experts(self.norm(self.dropout(inputs))))


def test_recomputing_keeps_a_parts_losses_state_and_the_gradient_of_a_bias():
    results = []
    for recompute in (False, True):
        x = keras.Input((5, 8))
        bias = keras.layers.Reshape((1, 5, 5))(keras.layers.Dense(5)(x))
        block = L.EncoderBlock(2, feed_forward=Restless(), recompute=recompute)
        model = keras.Model(x, block(x, attention_bias=bias))
        model.set_weights([np.abs(each) for each in randomize(model).get_weights()])
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
        history = model.fit(X, floats(2, 5, 8, seed=2), epochs=2, shuffle=False, verbose=0)
        results.append([history.history["loss"], *model.variables])
    for plain, recomputed in zip(*results, strict=True):
        assert_close(np.array(recomputed) if isinstance(recomputed, list) else recomputed, plain)


STEPPING = {
    "experts": lambda: causal_block(
        feed_forward=Experts(8), logit_modifier=SoftCap(), qk_norm="rms"
    ),
    "own state": lambda: causal_block(self_attention=SteppingSum(), feed_forward=SteppingSum()),
    "own block": lambda: Wrapped(L.MaskedSelfAttention(2, position="rotary")),
    "own norm": lambda: L.DecoderBlock(
        2, 8, cross_attention=False, normalization=keras.layers.BatchNormalization()
    ),
}


@pytest.mark.parametrize("case", STEPPING)
@settings(max_examples=3)
@given(sizes=st.sampled_from([[1] * 5, [3, 2], [5]]), is_padded=st.booleans())
def test_steps_through_a_users_parts_equal_the_call(case, sizes, is_padded):
    decoder = built(L.Decoder(blocks=[STEPPING[case](), causal_block()], position="sinusoidal"))
    decoder.set_weights([w if w.ndim > 1 else np.abs(w) for w in decoder.get_weights()])
    masks = {"padding_mask": REAL} if is_padded else {}
    real = REAL if is_padded else np.ones_like(REAL)
    found = array(in_steps(decoder, X, sizes, decoder.new_cache(2, 5), **masks))
    assert_close(found[real], array(decoder(X, **masks))[real])


def test_keras_attention_serves_as_cross_attention_also_in_steps():
    block = built(
        L.DecoderBlock(2, 8, cross_attention=keras.layers.MultiHeadAttention(2, 4)), CONTEXT
    )
    masks = {"context_padding_mask": np.array([[1, 1, 0], [1, 1, 1]], bool)}
    whole = block(X, CONTEXT, **masks)
    assert_close(whole[0], block(X[:1], CONTEXT[:1, :2])[0])
    assert_close(in_steps(block, X, [2, 3], block.new_cache(2, 5, context=CONTEXT, **masks)), whole)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: causal_block(feed_forward=RunningSum()), "RunningSum mixes positions"),
        (lambda: causal_block(logit_modifier=ByColumn()), "ByColumn mixes positions"),
        (lambda: causal_block(self_attention=L.MultiHeadSelfAttention(2)), "cannot step"),
        (lambda: causal_block(normalization=keras.layers.GroupNormalization(2)), "mixes positions"),
        (lambda: L.Decoder(blocks=[keras.layers.Dense(8)]), "Dense cannot step"),
    ],
)
def test_a_part_that_cannot_step_is_refused_by_new_cache(make, message):
    layer = make()
    layer(X)
    with pytest.raises(ValueError, match=message):
        layer.new_cache(2, 5)


def test_a_float32_part_works_in_a_mixed_block():
    exact = built(causal_block(feed_forward=Experts(8), logit_modifier=SoftCap()))
    mixed = built(
        causal_block(feed_forward=Experts(8), logit_modifier=SoftCap(), dtype="mixed_bfloat16")
    )
    assert keras.backend.standardize_dtype(mixed(X).dtype) == "bfloat16"
    assert_close(mixed(X), exact(X), 0.06)
    assert_close(in_steps(mixed, X, [4, 1], mixed.new_cache(2, 5)), exact(X), 0.06)


def test_mistakes_are_named_by_the_time_a_layer_is_built():
    dense, x = keras.layers.Dense, keras.Input((5, 8))
    for message, mistake in {
        r"`feed_forward` must keep the shape.*5, 4\)": lambda: L.EncoderBlock(
            2, feed_forward=dense(4)
        )(x),
        "`blocks` must keep the shape": lambda: L.Encoder(blocks=[dense(4)])(x),
        "with 8 features; got 6": lambda: L.EncoderBlock(2, feed_forward=built(L.FeedForward(4)))(
            CONTEXT
        ),
        "`logit_modifier` must keep": lambda: L.CrossAttention(
            2, logit_modifier=keras.layers.Flatten()
        )(x, x),
        "`intermediate_dim` would not be used": lambda: L.EncoderBlock(2, 8, feed_forward=dense(8)),
        "`num_heads` would not be used": lambda: L.EncoderBlock(2, 8, self_attention=dense(8)),
        "`position` would not be used": lambda: L.DecoderBlock(
            2, 8, self_attention=False, position="alibi"
        ),
        "`dropout` would not be used": lambda: L.Encoder(blocks=[dense(8)], dropout=0.1),
        "`position` would not be used, because `blocks`": lambda: L.Encoder(
            blocks=[dense(8)], position="rotary"
        ),
        "`num_layers` would not be used": lambda: L.Encoder(1, blocks=[dense(8)]),
        "`num_heads` must be": lambda: L.EncoderBlock(intermediate_dim=8),
        "`feed_forward` must be a Keras layer": lambda: L.EncoderBlock(2, feed_forward=ops.relu),
        "takes one input": lambda: L.DecoderBlock(2, 8, cross_attention=L.FeedForward(4))(x, x),
        "one or more": lambda: L.Encoder(blocks=[]),
        "make a `Decoder`": lambda: L.Encoder(blocks=[L.DecoderBlock(2, 8)]),
        "from_keras": lambda: L.EncoderBlock(
            intermediate_dim=8, self_attention=keras.layers.MultiHeadAttention(2, 4)
        )(x),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


def test_a_subclass_with_kwargs_keeps_the_mask_the_dropout_and_the_causal_buckets():
    class Attention(L.MaskedSelfAttention):
        def call(self, inputs, **kwargs):
            return super().call(inputs, **kwargs)

    class Bias(L.RelativePositionBias):
        def call(self, inputs, **kwargs):
            return super().call(inputs, **kwargs)

    own = built(Attention(2, position=Bias(num_buckets=4), dropout=0.5))
    usual = built(L.MaskedSelfAttention(2, position=L.RelativePositionBias(num_buckets=4)))
    x = keras.layers.Masking()(X * REAL[..., None])
    assert_close(array(own(x))[REAL], array(usual(x))[REAL])
    assert not np.allclose(array(own(X, training=True)), array(own(X)))


def test_a_part_may_not_drop_its_positions_its_segments_or_its_state():
    class Unplaced(L.RotaryPositionalEncoding):
        def call(self, inputs):
            return super().call(inputs)

    class Careless(RunningSum):
        def call(self, inputs, **kwargs):
            return super().call(inputs)

    class Unseeded(keras.Layer):
        def call(self, inputs, training=None):
            return inputs + keras.random.normal((8,)) if training else inputs

    with pytest.raises(ValueError, match="must take, and use, positions"):
        L.MaskedSelfAttention(2, position=Unplaced())
    for limit in ({"segment_ids": SEGMENTS}, {"attention_mask": np.eye(5, dtype=bool)}):
        with pytest.raises(ValueError, match="Careless mixes positions"):
            causal_block(self_attention=Careless())(X, **limit)
    with pytest.raises(ValueError, match="SeedGenerator"):  # which JAX asks for by itself
        causal_block(feed_forward=Unseeded(), recompute=True)(X, training=True)


def test_a_part_gets_the_same_positions_in_a_call_and_in_steps_and_no_nan_from_padding():
    class Placed(keras.Layer):
        def call(self, inputs, positions):
            unit = inputs / ops.norm(inputs, axis=-1, keepdims=True)
            return unit * ops.cast(ops.expand_dims(positions, -1), "float32")

    stack = built(L.Decoder(blocks=[causal_block(feed_forward=Placed()), causal_block()]))
    found = in_steps(stack, X, [3, 2], stack.new_cache(2, 5), padding_mask=REAL)
    assert_close(array(found)[REAL], array(stack(X, padding_mask=REAL))[REAL])
    assert_close(found[0, 2:], stack(X[:1, 2:])[0])


def test_kwargs_of_a_subclass_are_those_of_its_parent():
    def passing_on(kind):
        return type("PassingOn", (kind,), {"call": lambda s, x, **kw: kind.call(s, x, **kw)})

    own = passing_on(L.DecoderBlock)(2, feed_forward=passing_on(L.FeedForward)(8))
    stacks = [built(L.Decoder(blocks=[each]), CONTEXT) for each in (own, L.DecoderBlock(2, 8))]
    found, expected = (array(s(X, CONTEXT, padding_mask=REAL, positions=SEGMENTS)) for s in stacks)
    assert_close(found[REAL], expected[REAL])


def test_a_step_that_breaks_the_rules_is_named():
    class Growing(SteppingSum):
        def step(self, inputs, cache):
            return inputs, {**cache, "sum": ops.concatenate([cache["sum"], inputs], axis=1)}

    class Forgetful(SteppingSum):
        def step(self, inputs, cache):
            return inputs

    for kind, message in ((Growing, "changes a shape"), (Forgetful, "must return")):
        block = built(causal_block(self_attention=kind()))
        with pytest.raises(ValueError, match=f"{kind.__name__} {message}"):
            block.step(X, block.new_cache(2, 5), padding_mask=REAL)
