"""Blockwise attention and recomputation give the plain path's results and gradients."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import assert_close, floats, randomize, tensorflow_only

pytestmark = [pytest.mark.any_backend, pytest.mark.slow]
X, CONTEXT = floats(2, 7, 8), floats(2, 5, 8, seed=1)
X[1, 5:] = CONTEXT[0, 3:] = 0
DROPOUT = {"dropout": 0.3, "attention_dropout": 0.3, "activation_dropout": 0.3}
OPTIONS = {"position": "relative", "num_key_value_heads": 1, "sliding_window": 2, **DROPOUT}
BOTH = {"blockwise_threshold": 3, "recompute": True}


def decoder_model(**options):
    keras.utils.set_random_seed(1)  # the same dropout masks in each
    inputs = [keras.Input((None, 8)) for _ in range(2)]
    # Weights in front, which show the gradients of the decoder's inputs.
    x, context = (keras.layers.Dense(8)(keras.layers.Masking()(each)) for each in inputs)
    return randomize(keras.Model(inputs, ktb.layers.Decoder(1, 2, 8, **options)(x, context)))


def after_two_steps(**options):
    model = decoder_model(**OPTIONS, **options)
    model.compile(keras.optimizers.SGD(1.0), "mse")
    losses = [model.train_on_batch([X, CONTEXT], floats(2, 7, 8, seed=2)) for _ in range(2)]
    return [np.array(losses), *model.get_weights()]


@pytest.fixture(scope="module")
def plain():
    return after_two_steps(blockwise_threshold=None)


@pytest.mark.parametrize("options", [{"blockwise_threshold": 3}, {"recompute": True}, BOTH])
def test_training_with_dropout_equals_the_plain_path(plain, options):
    for ours, expected in zip(after_two_steps(**options), plain, strict=True):
        assert_close(ours, expected, tolerance=1e-5)


@pytest.mark.thinned("tensorflow", "jax")
@pytest.mark.parametrize("position", ["alibi", "rotary", "relative"])
@pytest.mark.parametrize(
    ("kind", "window"), [("causal", None), ("causal", 3), ("both", 2), ("both", 6)]
)
def test_skipping_hidden_keys_changes_no_step(kind, window, position):
    """With padding, packed rows, dropout and a modifier. A window of 6 has inner blocks."""
    x, random = floats(2, 23, 8), np.random.default_rng(0)
    real, segments = random.random((2, 23)) < 0.8, np.sort(random.integers(3, size=(2, 23)))

    def after_a_step(threshold):
        keras.utils.set_random_seed(1)
        own = {"position": position, "logit_modifier": keras.layers.Activation("tanh")}
        own |= {"dropout": 0.3, "sliding_window": window, "blockwise_threshold": threshold}
        layer = (
            ktb.layers.MaskedSelfAttention
            if kind == "causal"
            else ktb.layers.MultiHeadSelfAttention
        )
        inputs = keras.Input((23, 8), batch_size=2)
        y = layer(2, **own)(inputs, padding_mask=real, segment_ids=segments)
        model = randomize(keras.Model(inputs, y))
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(x, x)
        return [model(x, training=False), *model.get_weights()]

    for ours, expected in zip(after_a_step(4), after_a_step(None), strict=True):
        assert_close(ours, expected, tolerance=1e-5)


@pytest.mark.parametrize("window", [None, 3])
def test_a_model_skips_its_padding_and_reads_a_long_prompt_in_blocks(window):
    ids = np.random.default_rng(0).integers(4, 12, (2, 20))
    ids[0, 5:12] = ids[1, :3] = 0
    found = []
    for threshold in (4, None):
        own = {"sliding_window": window, "position": "rotary", "blockwise_threshold": threshold}
        model = randomize(ktb.models.CausalLM(12, 8, 1, 2, 8, **own), scale=1.0)
        score = model.generate(ids, max_new_tokens=3)["log_probabilities"]
        found.append((keras.ops.convert_to_numpy(model(ids))[ids > 0], score))
    for ours, expected in zip(*found, strict=True):
        assert_close(ours, expected)


@tensorflow_only
@pytest.mark.parametrize("eager", [True, False])
def test_a_tape_gets_the_same_gradients_eagerly_and_in_a_graph_for_any_length(eager):
    import tensorflow as tf

    def gradients(model):
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model([x, tf.constant(CONTEXT)], training=True) ** 3)
            return list(map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights)))

        run = (
            step if eager else tf.function(step, [tf.TensorSpec([None, None, 8])], autograph=False)
        )
        return [*run(tf.constant(X)), *run(tf.constant(X[:, :2]))]

    saving = decoder_model(**OPTIONS, **BOTH)
    whole = decoder_model(**OPTIONS, blockwise_threshold=None)
    for ours, expected in zip(gradients(saving), gradients(whole), strict=True):
        assert_close(ours, expected)


@tensorflow_only
@pytest.mark.parametrize(("threshold", "is_quadratic"), [(1024, False), (None, True)])
def test_no_tensor_of_a_long_training_step_is_quadratic(threshold, is_quadratic):
    import tensorflow as tf

    layer = ktb.layers.MaskedSelfAttention(1, position="alibi", blockwise_threshold=threshold)
    layer.build((1, 1100, 8))

    @tf.function(input_signature=[tf.TensorSpec([1, 1100, 8])], autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            output = layer(x, training=True)
        return tape.gradient(output, layer.trainable_weights)

    graph = step.get_concrete_function().graph
    sizes = [t.shape.num_elements() or 0 for op in graph.get_operations() for t in op.outputs]
    assert (max(sizes) >= 1100**2) == is_quadratic


def test_attention_dropout_keeps_its_share_and_draws_anew():
    layer = ktb.layers.MultiHeadSelfAttention(1, dropout=0.25, use_bias=False)
    x = np.eye(64, dtype="float32")[None]
    layer.build(x.shape)
    layer.set_weights([0 * x[0], 0 * x[0], x[0], x[0]])  # the output is the even scores
    first, second = (keras.ops.convert_to_numpy(layer(x, training=True)) for _ in range(2))
    assert np.unique(first).tolist() == pytest.approx([0, 1 / 64 / 0.75])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.02)
