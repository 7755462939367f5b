"""The models with one stack: pooling, their default losses, `fit()` and saving."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, log_softmax, pad, randomize, tensorflow_only

pytestmark = [pytest.mark.any_backend, pytest.mark.slow, pytest.mark.thinned("jax", "torch")]
M = ktb.models
SIZE = (12, 16, 1, 2, 16)
IDS = pad([[5, 6, 7, 8], [9, 4], [4, 4, 10], [11]])
KINDS = {
    "causal": (lambda **k: M.CausalLM(*SIZE, position="rotary", **k), np.roll(IDS, -1, axis=1)),
    "masked": (lambda **k: M.MaskedLM(*SIZE, position="learned", **k), np.where(IDS > 6, IDS, 0)),
    "tokens": (lambda **k: M.TokenClassifier(*SIZE, num_classes=3, **k), IDS % 4 - 1),
    "rows": (
        lambda **k: M.SequenceClassifier(*SIZE, num_classes=3, position="alibi", **k),
        np.array([0, 2, 1, 0]),
    ),
    "vectors": (
        lambda **k: M.TextEncoder(*SIZE, pooling="max", position="relative", **k),
        np.array([0, 1, 0, 1]),
    ),
}


def expected_loss(kind, outputs, labels):
    if kind == "vectors":
        units = outputs / np.linalg.norm(outputs, axis=1, keepdims=True)
        return -log_softmax(20 * units @ units.T - 1e9 * np.eye(4))[range(4), [2, 3, 0, 1]].mean()
    losses = -np.take_along_axis(log_softmax(outputs), labels[..., None], -1)[..., 0]
    counted = {"rows": labels >= 0, "tokens": (labels >= 0) & (IDS != 0)}.get(kind, labels != 0)
    return losses[counted].mean()


@pytest.mark.parametrize("kind", KINDS)
def test_a_bare_compile_has_the_right_loss_learns_and_reloads(kind, tmp_path):
    make, labels = KINDS[kind]
    model = randomize(make())
    expected = expected_loss(kind, array(model(IDS)), labels)
    model.compile()
    losses = [model.train_on_batch(IDS, labels, return_dict=True)["loss"] for _ in range(30)]
    assert losses[0] == pytest.approx(expected, rel=1e-4) and losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(IDS), model(IDS))
    if kind == "causal":
        for each in (loaded, model):
            each.train_on_batch(IDS, labels)
        assert_close(loaded(IDS), model(IDS))
    assert int(loaded.optimizer.iterations) == int(model.optimizer.iterations) >= 30


@pytest.mark.parametrize("kind", KINDS)
def test_mixed_precision_gives_float32_near_the_exact_result(kind):
    exact, mixed = (KINDS[kind][0](dtype=dtype) for dtype in ("float32", "mixed_bfloat16"))
    mixed.set_weights(exact.get_weights())
    assert keras.backend.standardize_dtype(mixed(IDS).dtype) == "float32"
    assert_close(mixed(IDS), exact(IDS), tolerance=0.1)


def test_one_logit_is_read_as_a_logit():
    model = randomize(M.SequenceClassifier(*SIZE, num_classes=1), scale=0)
    model.head.bias.assign([0.3])
    model.compile(loss="binary_crossentropy", metrics=["accuracy"])
    expected = [np.log1p(np.exp(-0.3)), 1]
    assert model.evaluate(IDS, np.ones(4), verbose=0) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="no default loss"):
        model.compile()


@tensorflow_only
def test_a_class_number_out_of_range_is_named():
    import tensorflow as tf

    model = M.SequenceClassifier(*SIZE)
    model.compile("sgd")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`labels` .* 0 to 1"):
        model.fit(IDS, np.array([1, 2, 1, 2]), verbose=0)


def test_class_zero_counts_for_a_users_loss_and_metric():
    make, labels = KINDS["tokens"]
    model, labels = randomize(make()), np.where(IDS == 0, 2, labels)
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    logits, counted = array(model(IDS)), (labels >= 0) & (IDS != 0)
    expected = [
        expected_loss("tokens", logits, labels),
        (logits.argmax(-1) == labels)[counted].mean(),
    ]
    assert model.evaluate(IDS, labels, verbose=0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("pooling", "formula"),
    [("mean", lambda v: v.mean(0)), ("max", lambda v: v.max(0)), ("first", lambda v: v[0])],
)
def test_pooling_sees_only_real_tokens(pooling, formula):
    per_token = randomize(M.TextEncoder(*SIZE))
    pooled = M.TextEncoder.from_encoder(per_token, pooling=pooling, unit_length=True)
    expected = formula(array(per_token(IDS))[1, :2])
    vectors = array(pooled(np.array([[9, 4, 0, 0], [0, 0, 9, 4], [0, 0, 0, 0]])))
    assert_close(vectors, np.outer([1, 1, 0], expected / np.linalg.norm(expected)))


def test_an_encoder_is_carried_over_as_a_copy():
    source = randomize(M.MaskedLM(*SIZE, position="relative", norm_placement="deep"))
    classifier = M.SequenceClassifier.from_encoder(source, num_classes=5, dropout=0.3)
    hidden = array(M.TextEncoder.from_encoder(classifier)(IDS))
    randomize(classifier, scale=0)
    assert_close(hidden @ source.embedding.get_weights()[0].T, source(IDS))
    with pytest.raises(ValueError, match="trained with `num_heads=2`"):
        M.SequenceClassifier.from_encoder(source, num_heads=4)
    with pytest.raises(ValueError, match="only from an encoder-only model"):
        M.SequenceClassifier.from_encoder(M.CausalLM(*SIZE))


@tensorflow_only
@pytest.mark.parametrize("kind", ["causal", "rows"])
def test_export_takes_any_batch_and_length(kind, tmp_path):
    import tensorflow as tf

    model = KINDS[kind][0](blockwise_threshold=3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    for ids in (IDS, IDS[:1, :2]):
        assert_close(loaded.signatures["serving_default"](ids=ids)["output_0"], model(ids))
