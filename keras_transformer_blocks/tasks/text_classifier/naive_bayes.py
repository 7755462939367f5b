"""Naive Bayes over a text's tokens, and over its pairs of neighboring tokens.

Gradient descent stops learning from a text once one clue in it gives the label. Counts keep every
clue, also a pair of words that was seen once. So on a small labeled set the two make different
mistakes, and a blend is right more often than either (Mesnil et al. 2015).
"""

import dataclasses
import itertools
from pathlib import Path
from typing import ClassVar

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf

_MOST_CELLS = 4_000_000  # of the table, which an export holds as a constant
_FIRST = 2**32  # A pair's key is its first id, plus one, times this, plus its second id.
_WEIGHTS, _MODEL_WEIGHTS = (0, *2 ** np.arange(-6, 0.5, 0.5)), 2 ** np.arange(-3, 2.5, 0.5)


@dataclasses.dataclass(frozen=True, eq=False)
class NaiveBayes:
    """Texts come as all their `ids` end to end, and the number of each id's text in `rows`."""

    file_suffix: ClassVar[str] = ".npz"

    keys: np.ndarray  # (n-grams,), sorted
    table: np.ndarray  # (n-grams, classes): log-likelihoods, less their mean over the classes
    prior: np.ndarray  # (classes,): log-probabilities
    weight: float = 1.0
    model_weight: float = 1.0

    @classmethod
    def count(
        cls,
        ids: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        num_classes: int,
        fewest_texts: int = 1,
    ) -> "NaiveBayes":
        """An n-gram counts once a text, and each count starts at one.

        A pair of tokens is left out unless `fewest_texts` have it.
        """
        keys = np.unique(_keys_in(ids, rows)[0])
        times = np.bincount(_places_in(keys, ids, rows)[0])
        order = np.argsort(-times, kind="stable")
        order = order[((keys < _FIRST) | (times >= fewest_texts))[order]]
        keys = np.sort(keys[order[: _MOST_CELLS // num_classes]])
        places, rows = _places_in(keys, ids, rows)
        counts = np.ones((len(keys), num_classes))
        np.add.at(counts, (places, labels[rows]), 1)
        table = np.log(counts / counts.sum(axis=0))
        table -= table.mean(axis=1, keepdims=True)
        texts = np.bincount(labels, minlength=num_classes) + 1
        return cls(keys, table.astype("float32"), np.log(texts / texts.sum()).astype("float32"))

    def scores(self, ids: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
        """`(count, classes)`, unweighted. This is for training, which needs no TensorFlow."""
        places, rows = _places_in(self.keys, ids, rows)
        scores = np.zeros((count, self.table.shape[1]))
        np.add.at(scores, rows, self.table[places])
        return scores + self.prior

    def weighed(self, scores: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> "NaiveBayes":
        """With the weights at which its `scores` and a model's `logits` have the lowest loss."""
        # Smoothed as by Platt, or labels that are all predicted right would ask for certainty.
        count, classes = logits.shape
        targets = (count * (labels[:, None] == np.arange(classes)) + 1 / classes) / (count + 1)

        def loss(weights: tuple[float, float]) -> float:
            both = weights[0] * scores + weights[1] * logits
            return np.sum(np.logaddexp.reduce(both, axis=1)) - np.sum(targets * both)

        own, other = min(itertools.product(_WEIGHTS, _MODEL_WEIGHTS), key=loss)
        return dataclasses.replace(self, weight=float(own), model_weight=float(other))

    def blend(self, logits: tf.Tensor, ids: tf.RaggedTensor) -> tf.Tensor:
        """The weighted sum of a model's `logits` and `scores`, in ops that an export can hold."""
        flat, rows = tf.cast(ids.flat_values, tf.int64), tf.cast(ids.value_rowids(), tf.int64)
        follows = rows[1:] == rows[:-1]
        keys = tf.concat([flat, ((flat[:-1] + 1) * _FIRST + flat[1:])[follows]], axis=0)
        rows, known = tf.concat([rows, rows[1:][follows]], axis=0), tf.constant(self.keys)
        size = len(self.keys)
        places = tf.minimum(tf.searchsorted(known, keys, out_type=tf.int64), size - 1)
        found = tf.unique((rows * size + places)[tf.gather(known, places) == keys]).y
        each = tf.gather(tf.constant(self.table), found % size)
        scores = tf.math.unsorted_segment_sum(each, found // size, tf.shape(logits)[0])
        return self.weight * (scores + self.prior) + self.model_weight * logits

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "NaiveBayes":
        with np.load(file, allow_pickle=False) as stored:
            weights = (float(stored[name]) for name in ("weight", "model_weight"))
            return cls(stored["keys"], stored["table"], stored["prior"], *weights)


def _keys_in(ids: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The key of each token and of each pair, and its row."""
    ids, follows = ids.astype("int64"), rows[1:] == rows[:-1]
    pairs = (ids[:-1] + 1) * _FIRST + ids[1:]
    return np.concatenate([ids, pairs[follows]]), np.concatenate([rows, rows[1:][follows]])


def _places_in(
    known: np.ndarray, ids: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's distinct n-grams that are `known`, and their rows."""
    keys, rows = _keys_in(ids, rows)
    places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    found = np.unique((rows.astype("int64") * len(known) + places)[known[places] == keys])
    return found % len(known), found // len(known)
