"""Batches of examples of like length, one to a row, for models that pool a row."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching

_SHORTEST_BUCKET, _GROWTH = 12, 1.4


def bucketed(
    sequences: Sequence[np.ndarray], labels: np.ndarray, batching: Batching, padding_id: int
) -> tf.data.Dataset:
    """Batches of `(ids, labels)`, with every example once per pass."""
    rows = _ragged(sequences)
    return _indices(rows.row_lengths().numpy(), batching.tokens, batching).map(
        lambda index: (tf.gather(rows, index).to_tensor(padding_id), tf.gather(labels, index))
    )


def bucketed_pairs(
    firsts: Sequence[np.ndarray], seconds: Sequence[np.ndarray], batching: Batching, padding_id: int
) -> tf.data.Dataset:
    """Batches of `(ids, labels)`, in which the two rows of a pair share a label."""
    rows = _ragged([*firsts, *seconds])
    lengths = rows.row_lengths().numpy().reshape(2, -1).max(axis=0)
    groups = _groups(firsts, seconds)

    def both(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.gather(rows, tf.concat([index, index + len(firsts)], axis=0))
        return ids.to_tensor(padding_id), tf.tile(tf.gather(groups, index), [2])

    # One pair alone would have nothing to be told apart from.
    return _indices(lengths, batching.tokens // 2, batching, fewest_rows=2).map(both)


def _groups(firsts: Sequence[np.ndarray], seconds: Sequence[np.ndarray]) -> np.ndarray:
    """A pair takes the label of an earlier one with a text in common, which it must not repel."""
    label_of: dict[bytes, int] = {}
    labels = []
    for index, pair in enumerate(zip(firsts, seconds, strict=True)):
        keys = [ids.tobytes() for ids in pair]
        labels.append(min(label_of.get(key, index) for key in keys))
        label_of.update(dict.fromkeys(keys, labels[-1]))
    return np.array(labels, "int32")


def _ragged(sequences: Sequence[np.ndarray]) -> tf.RaggedTensor:
    ids = np.concatenate(sequences).astype("int32")
    return tf.RaggedTensor.from_row_lengths(ids, np.array(list(map(len, sequences))))


def _indices(
    lengths: np.ndarray, tokens: int, batching: Batching, fewest_rows: int = 1
) -> tf.data.Dataset:
    growth = np.log(np.maximum(lengths / _SHORTEST_BUCKET, 1)) / np.log(_GROWTH)
    buckets = np.ceil(growth).astype("int64")
    counts = np.bincount(buckets)
    longest = _SHORTEST_BUCKET * _GROWTH ** np.arange(len(counts))
    batch_counts = np.ceil(counts / np.maximum(tokens // longest, fewest_rows))
    # Equal batches, so that no small remainder makes a noisy step.
    sizes = np.ceil(counts / np.maximum(batch_counts, 1)).clip(1).astype("int64")
    grouped = batching.shuffled(tf.data.Dataset.range(len(lengths))).group_by_window(
        lambda index: tf.gather(buckets, index),
        lambda bucket, indices: indices.batch(tf.gather(sizes, bucket)),
        window_size_func=lambda bucket: tf.gather(sizes, bucket),
    )
    return grouped.apply(
        tf.data.experimental.assert_cardinality(int(np.ceil(counts / sizes).sum()))
    )
