"""A new classifier of a small set is blended with naive Bayes, wherever it goes."""

import collections
import itertools
import re

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.runs.test_checkpoints import RUN, T, break_off, new, resume
from tests.serving.client import assert_same_row, rows_of, serve

pytestmark = [pytest.mark.slow, pytest.mark.eager]

# The model stays as it began, so all that the task learns is in the counts.
STILL = RUN | {"epochs": 1, "learning_rate": 1e-9, "batch_tokens": 1024}
TEXTS = ["A dog sleeps.", "The cat has seen a bird.", "", "\N{SNOWMAN}"]


@pytest.fixture(scope="module")
def corpus(pairs):
    examples = [(text, "asks" if "whether" in text else "tells") for text, _ in pairs[:400]]
    return examples[:300], examples[300:]


@pytest.fixture(scope="module")
def blended(corpus, tmp_path_factory):
    task, folder = new(T.TextClassifier, corpus[0]), tmp_path_factory.mktemp("blended")
    task.fit(*corpus, folder=folder, **STILL)
    return task, folder


def probabilities(task):
    return np.array([row["probabilities"] for row in task.predict_details(TEXTS)])


def test_the_run_folder_and_a_copy_have_the_blend(blended, corpus):
    task, folder = blended
    loaded = ktb.load(folder)
    for other in (loaded, T.TextClassifier.from_task(task, corpus[1])):
        np.testing.assert_allclose(probabilities(other), probabilities(task), atol=1e-6)
    assert loaded.evaluate(corpus[1])["accuracy"] > 0.95
    loaded.naive_bayes = None
    assert loaded.evaluate(corpus[1])["f1"] < 0.7


def test_new_weights_are_never_used_with_the_old_factors(blended, corpus, tmp_path):
    task, alone = ktb.load(blended[1]), ktb.load(blended[1])
    task.model.compile("adam")
    task.model.fit(task.dataset(corpus[1][:8]), verbose=0)
    alone.model, alone.naive_bayes = task.model, None
    task.save(tmp_path)
    for other in (task, ktb.load(tmp_path), T.TextClassifier.from_task(task, corpus[1])):
        assert other.naive_bayes is None
        np.testing.assert_allclose(probabilities(other), probabilities(alone), atol=1e-6)


def test_no_pair_of_a_single_text_is_kept_where_that_costs_nothing(blended, corpus):
    rows = blended[0].tokenizer.encode([text for text, _ in corpus[0]])
    seen = collections.Counter(pair for ids in rows for pair in set(itertools.pairwise([*ids, 3])))
    kept = {(key // 2**32 - 1, key % 2**32) for key in blended[0].naive_bayes.keys if key >= 2**32}
    assert kept == {pair for pair, texts in seen.items() if texts > 1} != set(seen)


def test_a_new_head_has_none(blended):
    other = T.TextClassifier.from_task(blended[0], [("a", "x"), ("b", "y")])
    assert other.naive_bayes is None


@pytest.mark.parametrize("value", [False, True, "off"])
def test_only_none_switches_it_off(blended, value):
    with pytest.raises(ValueError, match="None"):
        blended[0].naive_bayes = value
    assert blended[0].naive_bayes is not None


def test_changed_counts_are_refused(blended, tmp_path):
    blended[0].save(tmp_path)
    (tmp_path / "naive_bayes.npz").write_bytes(b"other")
    with pytest.raises(ValueError, match=r"naive_bayes\.npz is missing, or is not the file"):
        ktb.load(tmp_path)


def test_the_export_has_the_blend(blended, tmp_path):
    export = blended[0].export(tmp_path)
    reply = serve({export: {"": ("serving_default", {"text": TEXTS})}})[export][""]
    for row, own in zip(rows_of(reply), blended[0].predict_details(TEXTS), strict=True):
        assert_same_row(row, own)


@pytest.mark.parametrize("as_pairs", [False, True])
@pytest.mark.only_on("tensorflow", "torch")
def test_training_says_the_accuracy_that_the_task_then_has(corpus, as_pairs, capsys):
    if as_pairs:
        corpus = [[((text, "so"), label) for text, label in part] for part in corpus]
    task = new(T.TextClassifier, corpus[0])
    task.fit(*corpus, **STILL | {"verbose": True})
    (said,) = re.findall(r"([\d.]+%) blended", capsys.readouterr().err)
    assert said == f"{task.evaluate(corpus[1])['accuracy']:.1%}"


def test_a_model_that_was_given_dropout_has_none(corpus):
    task = new(T.TextClassifier, corpus[0], dropout=0.1)
    task.fit(*corpus, **STILL)
    assert task.naive_bayes is None


def test_a_run_with_too_few_validation_examples_says_what_a_blend_needs(corpus, capsys):
    task = new(T.TextClassifier, corpus[0])
    task.fit(corpus[0], corpus[1][:49], **STILL | {"verbose": True})
    assert task.naive_bayes is None and "at least 50 validation" in capsys.readouterr().err


@pytest.mark.parametrize(("held", "weights"), [(0, None), (49, None), (100, "balanced")])
def test_fine_tuning_that_cannot_weigh_the_counts_drops_them(blended, corpus, held, weights):
    task = T.TextClassifier.from_task(blended[0], corpus[0])
    with pytest.warns(UserWarning, match="no longer blended"):
        task.fit(corpus[0][:50], corpus[1][:held] or None, class_weight=weights, **STILL)
    assert task.naive_bayes is None and blended[0].naive_bayes is not None


def test_resumed_runs_end_with_the_same_counts(blended, corpus, tmp_path):
    task, tuning = blended[0], (corpus[0][:100], corpus[1])
    break_off(new(T.TextClassifier, corpus[0]), *corpus, folder=tmp_path / "new", **STILL)
    np.testing.assert_allclose(
        probabilities(resume(tmp_path / "new", *corpus)[0]), probabilities(task), atol=1e-5
    )
    break_off(T.TextClassifier.from_task(task, tuning[0]), *tuning, folder=tmp_path / "on", **STILL)
    assert ktb.load(tmp_path / "on/checkpoint.zip").naive_bayes is None
    tuned = resume(tmp_path / "on", *tuning)[0]
    np.testing.assert_array_equal(tuned.naive_bayes.table, task.naive_bayes.table)
