"""Cached steps beside a full call, on every backend."""

import keras
import numpy as np
import pytest
from hypothesis import given, note, settings

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, compiled, floats, pad, randomize, tensorflow_only
from tests.options import POSITIONS, draw_options, randoms

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
L = ktb.layers
X, CONTEXT = floats(2, 6, 16), floats(2, 4, 10, seed=1)
CONTEXT_MASK = np.array([[1, 1, 1, 1], [0, 1, 1, 0]], bool)


def built(layer, *context):
    layer(X, *context)
    return randomize(layer)


def in_steps(layer, x, sizes, cache, **per_token):
    outputs, start = [], 0
    for size in sizes:
        part = {name: values[:, start : start + size] for name, values in per_token.items()}
        y, cache = layer.step(x[:, start : start + size], cache, **part)
        outputs.append(y)
        start += size
    return keras.ops.concatenate(outputs, axis=1)


@pytest.mark.parametrize("position", POSITIONS)
@settings(max_examples=3)
@given(randoms)
def test_a_decoders_steps_equal_its_call(position, rng):
    options, has_context = draw_options(rng, position), rng.random() < 0.6
    del options["hidden_dim"], options["scale_embeddings"]
    note(options)
    context = {"context": CONTEXT, "context_padding_mask": CONTEXT_MASK} if has_context else {}
    decoder = L.Decoder(**options, cross_attention=has_context, dropout=0.3)
    built(decoder, *[CONTEXT] * has_context)
    per_token = {}
    if rng.random() < 0.6:
        per_token["padding_mask"] = np.array([[0, 0, 1, 1, 0, 1], [1, 1, 1, 0, 1, 1]], bool)
    if rng.random() < 0.4:
        per_token["positions"] = np.array([[3, 4, 6, 7, 9, 12], [0, 1, 2, 3, 4, 5]])
    sizes = rng.choice([[1] * 6, [4, 1, 1], [1, 5], [6]])
    found = in_steps(decoder, X, sizes, decoder.new_cache(2, 7, **context), **per_token)
    assert_close(found, decoder(X, **context, **per_token))


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.MaskedSelfAttention(4, position="rotary", num_key_value_heads=2),
        lambda: L.MaskedSelfAttention(2, position="relative", sliding_window=2, head_dim=3),
        lambda: L.DecoderBlock(2, 8, cross_attention=False, position="alibi"),
    ],
)
def test_attention_and_a_block_step_alone(make):
    layer = built(make())
    assert_close(in_steps(layer, X, [1, 3, 2], layer.new_cache(2, 6)), layer(X))


def test_steps_use_and_pass_on_the_masks_that_tensors_carry():
    embed, ids, source = L.TokenEmbedding(9, 16), pad([[0, 5, 6], [7, 0, 8]]), pad([[4], [5, 6]])
    blocks = [built(L.DecoderBlock(2, 8), X) for _ in range(2)]
    context, outputs = embed(source), []
    caches = [block.new_cache(2, 3, context=context) for block in blocks]
    for column in range(3):
        y = embed(ids[:, column : column + 1])
        for index, block in enumerate(blocks):
            y, caches[index] = block.step(y, caches[index])
        outputs.append(array(y))
    assert_close(np.concatenate(outputs, 1), blocks[1](blocks[0](embed(ids), context), context))


def test_positions_count_on_from_a_padded_prompt():
    decoder = built(L.Decoder(1, 2, 8, cross_attention=False, position="learned"))
    real, positions = np.array([[0, 0, 1], [0, 0, 0]], bool), np.zeros((2, 3), "int32")
    cache = decoder.step(X[:, :3], decoder.new_cache(2, 6), padding_mask=real, positions=positions)[
        1
    ]
    y = decoder.step(X[:, 3:], cache)[0]
    assert_close(y[0], decoder(X[:1, 2:])[0, 1:])
    assert_close(y[1], decoder(X[1:, 3:])[0])


def test_a_cache_is_a_nest_of_rows_that_no_step_changes():
    decoder = built(L.Decoder(2, 2, 8, position="rotary"), CONTEXT)
    empty = decoder.new_cache(2, 6, context=CONTEXT, context_padding_mask=CONTEXT_MASK)
    first, cache = decoder.step(X[:, :2], empty)
    assert_close(decoder.step(X[:, :2], empty)[0], first)
    order = np.array([1, 1, 0])
    cache = keras.tree.map_structure(lambda t: keras.ops.take(t, order, axis=0), cache)
    expected = array(decoder(X, CONTEXT, context_padding_mask=CONTEXT_MASK))[order, 2:]
    assert_close(decoder.step(X[order, 2:], cache)[0], expected)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_a_users_model_steps_in_a_compiled_loop(dtype):
    class Stepwise(keras.Model):
        def __init__(self):
            super().__init__(dtype=dtype)
            self.decoder = built(L.Decoder(1, 2, 8, position="alibi", dtype=dtype), X)

        def call(self, x):
            cache = self.decoder.new_cache(keras.ops.shape(x)[0], 6, context=x)

            def body(index, y, cache):
                return index + 1, *self.decoder.step(keras.ops.take(x, index[None], axis=1), cache)

            start = (
                keras.ops.zeros((), "int32"),
                keras.ops.cast(x[:, :1], self.compute_dtype),
                cache,
            )
            return keras.ops.while_loop(lambda index, *_: index < 6, body, start)[1]

    model = Stepwise()
    expected = array(model.decoder(X, X))[:, -1:]
    assert_close(model.predict(X, verbose=0), expected, 1e-4 if dtype == "float32" else 0.05)


def test_under_xla_steps_work_and_a_full_cache_gives_nan():
    layer = built(L.MaskedSelfAttention(2))
    step, cache = compiled(layer.step, xla=True), layer.new_cache(2, 2)
    for column in range(2):
        y, cache = step(keras.ops.convert_to_tensor(X[:, column : column + 1]), cache)
    assert_close(y, layer(X[:, :2])[:, 1:])
    if keras.backend.backend() != "torch":
        assert np.isnan(array(step(keras.ops.convert_to_tensor(X[:, :1]), cache)[0])).all()


@tensorflow_only
@pytest.mark.slow
@pytest.mark.release
def test_a_graph_for_any_shape_steps_has_gradients_and_refuses_what_does_not_fit():
    import tensorflow as tf

    decoder = built(L.Decoder(1, 2, 8, cross_attention=False, blockwise_threshold=2))

    @tf.function(
        input_signature=[tf.TensorSpec([None, None, 16]), *[tf.TensorSpec([], "int32")] * 2]
    )
    def last(x, rows, length):
        y, cache = decoder.step(x[:, :-2], decoder.new_cache(rows, length))
        for column in tf.range(-2, 0):
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(y, tf.TensorShape([None, None, 16]))]
            )
            y, cache = decoder.step(x[:, column, None], cache)
        return y

    with tf.GradientTape(persistent=True) as tape:
        stepped, whole = last(X, 2, 6) ** 2, decoder(X)[:, -1:] ** 2
    assert_close(stepped, whole)
    kernel = decoder.blocks[0].self_attention.key_dense.kernel
    assert_close(tape.gradient(stepped, kernel), tape.gradient(whole, kernel))
    with pytest.raises(tf.errors.InvalidArgumentError, match="cache is full"):
        last(X, 2, 5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="made for a batch"):
        last(X, 1, 6)


def test_mistakes_are_named():
    decoder, alone = built(L.Decoder(1, 2, 8), CONTEXT), built(L.MaskedSelfAttention(4))
    cache = decoder.new_cache(2, 3, context=CONTEXT)
    symbolic = keras.Input((None, 16))
    for message, mistake in {
        "full: it holds 3 of 3": lambda: in_steps(decoder, X, [2, 1, 1], cache),
        "full: it holds at most 3": lambda: decoder.step(X, cache),
        "has 1 rows, but the cache was made for a batch of 2": lambda: decoder.step(
            X[:1, :1], cache
        ),
        "has 4 rows": lambda: decoder.step(floats(4, 1, 16), cache),
        r"\(batch, length, features\)": lambda: decoder.step(X[:, 0], cache),
        "with 16 features; got 10": lambda: decoder.step(CONTEXT[:, :1], cache),
        "layer of other sizes": lambda: alone.step(X[:, :1], cache),
        "must come from `new_cache`": lambda: decoder.step(X[:, :1], (X, cache)),
        "needs a context": lambda: decoder.new_cache(2, 3),
        "takes no context": lambda: alone.new_cache(2, 3, context=CONTEXT),
        "`context` has 2 rows": lambda: decoder.new_cache(3, 3, context=CONTEXT),
        "`max_length` must be": lambda: alone.new_cache(2, 0),
        "`batch_size` is None": lambda: alone.new_cache(None, 2),
        "does not know its width": lambda: L.MaskedSelfAttention(2).new_cache(2, 3),
        "functional API": lambda: decoder.step(symbolic, cache),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


def test_a_step_does_not_leave_out_a_subclasss_call():
    class Doubled(L.MaskedSelfAttention):
        def call(self, inputs):
            return 2 * super().call(inputs)

    class AlsoInSteps(Doubled):
        def step(self, inputs, cache):
            y, cache = super().step(inputs, cache)
            return 2 * y, cache

    with pytest.raises(ValueError, match="`call` of its own"):
        built(Doubled(2)).new_cache(2, 6)
    layer = built(AlsoInSteps(2))
    assert_close(in_steps(layer, X, [2, 4], layer.new_cache(2, 6)), layer(X))


@pytest.mark.parametrize("given", [[5, 6, 0], [-9, -8, -7], [0, 0.5, 1.7]])
def test_positions_go_on_with_the_whole_numbers_after_the_last(given):
    layer = built(L.MaskedSelfAttention(2, position="rotary"))
    cache = layer.step(X[:, :3], layer.new_cache(2, 6), positions=np.array([given]))[1]
    positions = np.array([[*given, *(np.floor(given[-1]) + np.arange(1, 4))]])
    assert_close(layer.step(X[:, 3:], cache)[0], layer(X, positions=positions)[:, 3:])
