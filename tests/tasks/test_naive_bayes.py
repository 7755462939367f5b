"""Naive Bayes against its formula, written out with sets and counters."""

import collections
import dataclasses
import itertools
import math

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.tasks.text_classifier import naive_bayes
from keras_transformer_blocks.tasks.text_classifier.naive_bayes import NaiveBayes

IDS = st.sampled_from([0, 1, 2, 5, 250_000])


def flat(texts):
    rows = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    return np.array([each for text in texts for each in text], "int32"), rows


def formula(examples, text, classes):
    def grams(ids):
        return {*ids, *itertools.pairwise(ids)}

    counts = collections.Counter((gram, label) for ids, label in examples for gram in grams(ids))
    known, scores = {gram for gram, _ in counts}, []
    for label in range(classes):
        total = sum(counts[gram, label] + 1 for gram in known)
        scores.append(sum(math.log((counts[g, label] + 1) / total) for g in grams(text) & known))
    texts = np.array([sum(each == label for _, each in examples) + 1 for label in range(classes)])
    return np.array(scores) - np.mean(scores) + np.log(texts / texts.sum())


@given(
    st.lists(st.tuples(st.lists(IDS, min_size=1, max_size=6), st.integers(0, 2)), min_size=1),
    st.lists(st.lists(IDS, max_size=6), min_size=1, max_size=4),
)
def test_numpy_and_the_exports_ops_give_the_formula(examples, texts):
    seen, labels = zip(*examples, strict=True)
    counts = NaiveBayes.count(*flat(seen), np.array(labels), 3)
    wanted = np.array([formula(examples, text, 3) for text in texts])
    np.testing.assert_allclose(counts.scores(*flat(texts), len(texts)), wanted, atol=1e-4)
    logits = np.arange(wanted.size, dtype="float32").reshape(wanted.shape)
    weighted = dataclasses.replace(counts, weight=0.25, model_weight=0.5)
    found = weighted.blend(tf.constant(logits), tf.ragged.constant(texts, tf.int32))
    np.testing.assert_allclose(found, 0.25 * wanted + 0.5 * logits, atol=1e-4)


def test_a_full_table_keeps_the_most_frequent(monkeypatch):
    monkeypatch.setattr(naive_bayes, "_MOST_CELLS", 4)
    counts = NaiveBayes.count(*flat([[7, 8], [7, 9], [9, 4], [7]]), np.array([0, 1, 1, 0]), 2)
    assert counts.keys.tolist() == [7, 9]


def test_the_weights_are_those_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores, logits = rng.normal(0, 3, (2, 20_000, 3))
    counts = NaiveBayes.count(*flat([[7]]), np.array([0]), 3)
    for weight in (0.25, 0):
        labels = np.argmax(weight * scores + 0.5 * logits + rng.gumbel(size=logits.shape), axis=1)
        best = counts.weighed(scores, logits, labels)
        assert (best.weight, best.model_weight) == (weight, 0.5)


def test_pairs_that_only_one_text_has_can_be_left_out():
    texts = [[7, 8, 7, 8], [7, 9], [5, 7, 9]]
    counts = NaiveBayes.count(*flat(texts), np.array([0, 1, 1]), 2, fewest_texts=2)
    assert counts.keys.tolist() == [5, 7, 8, 9, (7 + 1) * 2**32 + 9]
