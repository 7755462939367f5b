"""`compile()`, `fit()` and `evaluate()` on every backend."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, log_softmax, pad, randomize, small_transformer

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax", "torch")]
SPARSE = keras.losses.SparseCategoricalCrossentropy
SOURCE = pad([[5, 3], [4, 5, 6, 7, 3], [7, 6, 3]])
LABELS = pad([[3], [4, 5, 6, 7, 7, 6, 5, 4, 3], [6, 6, 3]])
TARGET = pad([[2], [2, 4, 5, 6, 7, 7, 6, 5, 4], [2, 6, 6]])
REAL = LABELS != 0
QUICKEST = keras.backend.backend() == "jax"  # without XLA, JAX compiles each op alone


def reversal_task(rows):
    source = np.random.default_rng(0).integers(4, 12, (rows, 5))
    labels = np.c_[source[:, ::-1], np.full(rows, 3)]
    return (source, np.c_[np.full(rows, 2), labels[:, :-1]]), labels


def expected_figures(model):
    log_probabilities = log_softmax(array(model((SOURCE, TARGET))))[REAL]
    losses = -log_probabilities[np.arange(REAL.sum()), LABELS[REAL]]
    return {
        "plain": losses.mean(),
        "smoothed": 0.9 * losses.mean() - 0.1 * log_probabilities.mean(),
        "accuracy": (log_probabilities.argmax(-1) == LABELS[REAL]).mean(),
    }


def uneven_batches():
    """Each row alone, cut to its own length."""
    for source, target, labels in zip(SOURCE, TARGET, LABELS, strict=True):
        yield (source[None], target[None, labels != 0]), labels[None, labels != 0]


@pytest.fixture
def model():
    return randomize(small_transformer(vocabulary_size=8))


def test_bare_compile_learns():
    model = small_transformer(hidden_dim=32, intermediate_dim=64)
    model.compile()
    inputs, labels = reversal_task(512)
    history = model.fit(inputs, labels, epochs=25, validation_split=0.125, verbose=0).history
    assert history["val_accuracy"][-1] > 0.95


@pytest.mark.parametrize("loss", [None, SPARSE(from_logits=True)])
def test_padding_does_not_dilute_the_loss(loss):
    model = randomize(small_transformer(vocabulary_size=8), scale=0)
    model.compile(loss=loss)
    inputs = (np.array([[5, 3]]), np.array([[2, 3, 4, 0]]))
    logs = model.evaluate(inputs, np.array([[3, 4, 0, 0]]), verbose=0, return_dict=True)
    assert logs["loss"] == pytest.approx(2.079, abs=1e-3)
    assert logs.get("accuracy", 0) == 0


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_default_figures_are_per_real_token_in_any_batching(model):
    model.compile(keras.optimizers.SGD(0.0), jit_compile=QUICKEST)
    expected = expected_figures(model)
    wanted = {
        "loss": expected["smoothed"],
        "accuracy": expected["accuracy"],
        "perplexity": np.exp(expected["plain"]),
    }
    together = model.evaluate((SOURCE, TARGET), LABELS, verbose=0, return_dict=True)
    apart = model.evaluate(uneven_batches(), verbose=0, return_dict=True, steps=3)
    fitted = model.fit((SOURCE, TARGET), LABELS, batch_size=1, verbose=0).history
    assert together == pytest.approx(wanted, rel=1e-4) == apart
    assert {name: values[0] for name, values in fitted.items()} == pytest.approx(wanted, rel=1e-4)


def own_masked_loss(labels, logits):
    real = keras.ops.cast(labels != 0, "float32")
    losses = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return keras.ops.sum(losses * real) / keras.ops.sum(real)


@pytest.mark.parametrize(
    "loss",
    [
        SPARSE(from_logits=True, ignore_class=0),
        "sparse_categorical_crossentropy",
        own_masked_loss,
    ],
)
@pytest.mark.filterwarnings("ignore:.*one value per token")
@pytest.mark.slow
@pytest.mark.thinned("tensorflow", "jax")
def test_a_users_loss_and_metrics_ignore_padding_in_any_batching(model, loss):
    metrics = ["accuracy", keras.metrics.SparseCategoricalCrossentropy("stock", from_logits=True)]
    model.compile(loss=loss, metrics=[*metrics, own_masked_loss])
    expected = expected_figures(model)
    wanted = dict.fromkeys(["loss", "stock", "own_masked_loss"], expected["plain"])
    wanted["accuracy"] = expected["accuracy"]
    together = model.evaluate((SOURCE, TARGET), LABELS, verbose=0, return_dict=True)
    apart = model.evaluate(uneven_batches(), verbose=0, return_dict=True, steps=3)
    assert together == pytest.approx(wanted, rel=1e-4) == apart


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
@pytest.mark.eager
def test_one_hot_labels_and_summed_losses(model):
    expected = expected_figures(model)
    model.compile(loss=keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1))
    one_hot = np.eye(8, dtype="float32")[LABELS]
    assert model.evaluate((SOURCE, TARGET), one_hot, verbose=0) == pytest.approx(
        expected["smoothed"]
    )
    model.compile(loss=SPARSE(from_logits=True, reduction="sum"))
    total = model.evaluate((SOURCE, TARGET), LABELS, verbose=0)
    assert total == pytest.approx(expected["plain"] * REAL.sum(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
@pytest.mark.eager
def test_sample_weights_choose_rows_or_tokens(model):
    model.compile()
    alone = model.evaluate((SOURCE[2:], TARGET[2:]), LABELS[2:], verbose=0)
    for weights in (np.array([0.0, 0, 1]), np.array([[0.0], [0], [1]]) * np.ones(9)):
        weighted = model.evaluate((SOURCE, TARGET), LABELS, sample_weight=weights, verbose=0)
        assert weighted == pytest.approx(alone, rel=1e-5)


def test_regularizers_add_to_the_loss(model):
    model.embedding.embeddings.regularizer = keras.regularizers.L2(0.5)
    model.compile()
    penalty = 0.5 * (model.embedding.get_weights()[0] ** 2).sum()
    loss = model.evaluate((SOURCE, TARGET), LABELS, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(expected_figures(model)["smoothed"] + penalty, rel=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "dtype"),
    [
        (lambda: keras.optimizers.Muon(1e-2), "float32"),
        (lambda: keras.optimizers.Adam(ktb.training.PaperSchedule(16, 50)), "mixed_bfloat16"),
        (lambda: keras.optimizers.Adam(1e-2, gradient_accumulation_steps=2), "float32"),
        pytest.param(None, "mixed_float16", marks=pytest.mark.xla),
    ],
)
@pytest.mark.slow
def test_trains_with_any_optimizer_and_precision(optimizer, dtype):
    model = small_transformer(dtype=dtype, dropout=0.1, target_vocabulary_size=12)
    # XLA is slow to compile, so it runs only where a GPU would use it.
    jit_compile = "auto" if dtype == "mixed_float16" else QUICKEST
    model.compile(optimizer() if callable(optimizer) else optimizer, jit_compile=jit_compile)
    losses = model.fit(*reversal_task(256), epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.05


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
@pytest.mark.eager
def test_stock_callbacks_work_after_a_bare_compile(tmp_path):
    model = small_transformer()
    model.compile(jit_compile=QUICKEST)
    rate = float(model.optimizer.learning_rate)
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=100),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.keras", "val_perplexity", save_best_only=True
        ),
        keras.callbacks.EarlyStopping("val_accuracy", patience=9),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model.fit(*reversal_task(80), epochs=2, validation_split=0.2, callbacks=callbacks, verbose=0)
    assert float(model.optimizer.learning_rate) == pytest.approx(rate / 2)
    assert keras.saving.load_model(tmp_path / "best.keras").compiled
    assert "val_perplexity" in (tmp_path / "log.csv").read_text()


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
@pytest.mark.eager
def test_a_users_loss_and_metrics_survive_saving(model, tmp_path):
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2)
    model.compile("sgd", SPARSE(from_logits=True), metrics=["accuracy", top_two])
    before = model.evaluate((SOURCE, TARGET), LABELS, verbose=0, return_dict=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate((SOURCE, TARGET), LABELS, verbose=0, return_dict=True) == before


@pytest.mark.slow
def test_a_subclass_keeps_its_own_loss():
    class Doubled(ktb.models.Transformer):
        def compute_loss(self, *args, **kwargs):
            return 2 * super().compute_loss(*args, **kwargs)

    model = Doubled(8, 16, 1, 2, 16)
    model.compile(keras.optimizers.SGD(0.0), jit_compile=QUICKEST)
    loss = model.fit((SOURCE, TARGET), LABELS, verbose=0).history["loss"][0]
    assert loss == pytest.approx(2 * expected_figures(model)["smoothed"], rel=1e-4)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(LABELS[:, 1:], "`labels` must have the shape of `target_ids`"), (None, "no labels")],
)
def test_wrong_labels_are_named(model, labels, message):
    model.compile()
    with pytest.raises(ValueError, match=message):
        model.fit({"source_ids": SOURCE, "target_ids": TARGET}, labels, verbose=0)


def test_a_loss_that_expects_probabilities_is_refused(model):
    with pytest.raises(ValueError, match="from_logits=True"):
        model.compile(loss=SPARSE())
    with pytest.raises(ValueError, match="from_logits=True"):
        model.compile(metrics=[keras.metrics.SparseCategoricalCrossentropy()])


@pytest.mark.only_on("tensorflow", "torch")
def test_a_loss_that_may_count_padding_gets_a_warning(model):
    model.compile(loss=lambda labels, logits: keras.ops.mean(logits))
    with pytest.warns(UserWarning, match="one value per token"):
        model.evaluate((SOURCE, TARGET), LABELS, verbose=0)


@pytest.mark.only_on("tensorflow", "torch")
def test_a_losses_ignore_class_counts_as_padding(model):
    model.compile(loss=SPARSE(from_logits=True, ignore_class=-100))
    loss = model.evaluate((SOURCE, TARGET), np.where(REAL, LABELS, -100), verbose=0)
    assert loss == pytest.approx(expected_figures(model)["plain"], rel=1e-4)


@pytest.mark.only_on("tensorflow", "torch")
def test_compiling_again_leaves_no_metric_behind():
    model, ids = ktb.models.CausalLM(12, 8, 1, 2, 8), np.array([[5, 6]])
    model.compile(run_eagerly=True)
    model.evaluate(ids, ids, verbose=0)
    model.compile("sgd", SPARSE(from_logits=True), run_eagerly=True)
    assert list(model.evaluate(ids, ids, verbose=0, return_dict=True)) == ["loss"]


def test_a_label_outside_the_vocabulary_never_passes_for_another():
    model = ktb.models.CausalLM(12, 8, 1, 2, 8)
    model.compile()
    try:
        loss = model.evaluate(np.array([[5, 6]]), np.array([[6, 99]]), verbose=0)[0]
    except Exception as error:
        assert "`labels` holds an id outside" in str(error)
    else:
        assert keras.backend.backend() == "jax" and np.isnan(loss)
