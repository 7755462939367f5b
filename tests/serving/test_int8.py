"""Exports whose products are in int8. They run in a process that has oneDNN."""

import platform

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.serving import int8
from tests.serving.client import BAD, rows_of, serve

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel is for x86")
WITH_ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1, 10]), st.booleans())
def test_a_product_is_within_its_rounding_whatever_the_other_rows(seed, rows, two_digits):
    rng = np.random.default_rng(seed)
    matrix = (rng.normal(size=(40, 33)) * np.arange(33)).astype("float32")
    x = (rng.normal(size=(rows, 40)) * 10 ** rng.uniform(-6, 6, (rows, 1))).astype("float32")
    found = int8.product(matrix, True, two_digits)(tf.constant(x)).numpy()
    by_row = np.abs(x).max(-1, keepdims=True) / 254 ** (1 + two_digits)
    by_column = np.abs(matrix).max(0) / 126
    bound = (np.abs(x) + by_row) @ (np.abs(matrix) + by_column) - np.abs(x) @ np.abs(matrix)
    assert found.shape == (rows, 33) and np.all(np.abs(found - x @ matrix) <= bound)


@given(st.integers(0, 300))
def test_rows_are_divided_into_equal_blocks(rows):
    blocks = int8._blocks(rows)
    assert rows % blocks == 0 and (blocks == 1 or 16 <= rows // blocks <= 48)
    assert blocks > 1 or rows not in (64, 128, 256)


def test_two_digits_keep_small_features_beside_a_large_one():
    x = np.random.default_rng(0).normal(size=(5, 32)).astype("float32")
    x[:, 0] = 300
    coarse, fine = (int8.product(np.eye(32, dtype="float32"), True, two) for two in (False, True))
    assert np.abs(coarse(tf.constant(x)) - x).max() > 1
    np.testing.assert_allclose(fine(tf.constant(x)), x, atol=300 / 254**2 + 1e-4)
    assert not np.any(fine(tf.zeros((1, 32))))


@pytest.mark.parametrize("reads_context", [False, True])
def test_a_users_own_decoder_gets_two_digits_if_it_is_a_language_model(reads_context):
    decoder = ktb.layers.Decoder(1, 2, 32, cross_attention=reads_context)
    x = np.random.default_rng(0).normal(size=(1, 5, 32)).astype("float32")
    decoder(x, x) if reads_context else decoder(x)
    x[..., 0] = 300
    product = int8.Int8Products(decoder, simulated=True).new_product([keras.Variable(np.eye(32))])
    found = product(tf.constant(x[0]))
    assert (np.abs(found - x[0]).max() > 0.01) == reads_context


def test_a_language_model_with_a_large_feature_writes_in_a_batch_what_it_writes_alone(tmp_path):
    keras.utils.set_random_seed(0)
    model = ktb.models.CausalLM(50, 32, 2, 2, 64, norm_placement="pre")
    for weight in model.weights:
        if weight.name == "beta":  # the feature is large after each norm, and counts for little
            weight.assign(np.eye(32)[0] * 50)
        elif weight.name == "kernel" and weight.shape[0] == 32:
            weight.assign(weight.numpy() * np.where(np.arange(32), 1, 0.01)[:, None])
    spec = keras.InputSpec(shape=(None, None), dtype="int32")
    export = ktb.serving.export_search(model, tmp_path, spec, quantize="int8", max_new_tokens=8)
    # Reading these prompts takes 80 rows of digits, which go in two blocks.
    rows = np.random.default_rng(0).integers(4, 50, (8, 6)).tolist()
    batches = [rows, *([row] for row in rows)]
    requests = {at: ("serving_default", {"inputs": each}) for at, each in enumerate(batches)}
    together, *alone = serve({export: requests}, **WITH_ONEDNN)[export].values()
    assert together["ids"] == [each["ids"][0] for each in alone]
    scores = [each["log_probabilities"][0] for each in alone]
    np.testing.assert_allclose(together["log_probabilities"], scores, atol=0.02)


@pytest.fixture(scope="module")
def exported(translator, tmp_path_factory):
    return translator.export(
        tmp_path_factory.mktemp("int8"), quantize="int8", signatures=["serving_default"]
    )


def test_a_translator_keeps_its_translations_and_its_rows_apart(translator, exported, pairs):
    texts = [source for source, _ in pairs[-40:]]
    requests = {
        "all": ("serving_default", {"text": [*texts, *BAD.values()]}),
        "one": ("serving_default", {"text": texts[:1]}),
        "none": ("serving_default", {"text": []}),
    }
    replies = serve({exported: requests}, **WITH_ONEDNN)[exported]
    rows, own = rows_of(replies["all"]), translator.predict_details(texts)
    assert sum(a["text"] == b["text"] for a, b in zip(rows, own, strict=False)) >= 38
    assert (
        0
        < np.median([abs(a["score"] - b["score"]) for a, b in zip(rows, own, strict=False)])
        < 0.05
    )
    assert rows_of(replies["one"]) == [pytest.approx(rows[0], abs=0.02)]
    assert rows_of(replies["none"]) == []


def test_of_the_matrices_only_the_embedding_is_also_kept_in_float32(translator, exported):
    stored = tf.train.list_variables(str(exported / "variables" / "variables"))
    table = translator.model.embedding.embeddings
    assert [shape for _, shape in stored if len(shape) > 1] == [list(table.shape)]


def embedder(tokenizer):
    model = ktb.models.TextEncoder(tokenizer.vocabulary_size, 32, 1, 2, 64, pooling="mean")
    return ktb.tasks.TextEmbedder(model, tokenizer)


def test_a_server_without_onednn_fails_at_load_and_names_the_variable(tokenizer, tmp_path):
    export = embedder(tokenizer).export(tmp_path, quantize="int8")
    with pytest.raises(RuntimeError, match="TF_ENABLE_ONEDNN_OPTS"):
        serve({export: {}}, TF_ENABLE_ONEDNN_OPTS="0")


def test_a_model_that_int8_changes_much_is_warned_of(tokenizer, tmp_path):
    task = embedder(tokenizer)
    with pytest.raises(ValueError, match="`quantize` must be"):
        task.export(tmp_path, quantize="int4")
    # One feature is always 0, and has a weight so large that the others round to nothing.
    first, second = [w for w in task.model.weights if w.shape in [(32, 64), (64, 32)]]
    first.assign(first.numpy() * (np.arange(64) > 0))
    second.assign(second.numpy() * np.where(np.arange(64) > 0, 30, 1e6)[:, None])
    with pytest.warns(UserWarning, match="differs much from float32"):
        task.export(tmp_path, quantize="int8")


@pytest.mark.slow
@pytest.mark.filterwarnings("error:In int8")
@pytest.mark.release
def test_every_other_task_and_a_search_stay_close_to_float32(tokenizer, tmp_path):
    keras.utils.set_random_seed(0)
    models, tasks, sizes = ktb.models, ktb.tasks, (tokenizer.vocabulary_size, 32, 1, 2, 64)
    cases = {
        "embedding": embedder(tokenizer),
        "scores": tasks.MaskFiller(models.MaskedLM(*sizes), tokenizer),
        "score": tasks.TextClassifier(models.SequenceClassifier(*sizes), tokenizer, ["a", "b"]),
        "length": tasks.TextTagger(models.TokenClassifier(*sizes), tokenizer, ["a", "b"]),
        "truncated": tasks.TextGenerator(models.CausalLM(*sizes), tokenizer),
    }
    texts = ["The dog sees a [MASK]."]
    options = {"quantize": "int8", "signatures": ["serving_default"]}
    folders = {name: task.export(tmp_path / name, **options) for name, task in cases.items()}
    requests = {folder: {"": ("serving_default", {"text": texts})} for folder in folders.values()}
    model, spec = models.Transformer(*sizes), keras.InputSpec(shape=(None, None), dtype="int32")
    search = ktb.serving.export_search(model, tmp_path, spec, quantize="int8", max_new_tokens=1)
    requests[search] = {"": ("serving_default", {"inputs": [[5, 6, 3]]})}
    replies = {folder: each[""] for folder, each in serve(requests, **WITH_ONEDNN).items()}
    for name, task in cases.items():
        expected = np.ravel(task.predict_details(texts)[0][name]).astype(float)
        found = np.ravel(replies[folders[name]][name]).astype(float)
        np.testing.assert_allclose(found[: expected.size], expected, atol=0.05)
    expected = model.generate([[5, 6, 3]], max_new_tokens=1)["log_probabilities"]
    np.testing.assert_allclose(replies[search]["log_probabilities"], expected, atol=0.1)
