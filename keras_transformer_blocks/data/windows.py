"""Windows of a stream of ids, each with the ids one step ahead as its labels."""

import math

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching


def stream_windows(
    stream: np.ndarray, length: int, batching: Batching, padding_id: int
) -> tf.data.Dataset:
    """Batches of one shape. A pass has about as many tokens as the stream.

    Shuffled windows start at random places, and run on from the stream's end to its beginning.
    Others lie end to end.
    """
    size, length = len(stream), min(length, len(stream) - 1)
    count = math.ceil((size - 1) / length)
    batch_size = min(max(batching.tokens // length, 1), count)
    starts = batching.shuffled(
        tf.data.Dataset.range(0, _rounded(count, batch_size) * length, length)
    )
    ids = tf.constant(np.append(stream, padding_id), tf.int32)

    def cut(first: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        places = first[:, None] + tf.range(length + 1, dtype=tf.int64)
        if batching.shuffle:
            shift = tf.random.stateless_uniform([batch_size, 1], seed, 0, length, tf.int64)
            places = (places + shift) % size
        window = tf.gather(ids, tf.minimum(places, size))
        return window[:, :-1], window[:, 1:]

    return batching.with_seeds(starts.batch(batch_size, drop_remainder=True)).map(cut)


def _rounded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def overlapping_windows(
    stream: np.ndarray, length: int, padding_id: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids and labels, (windows, length), in which each id but the first is a label once."""
    stride = length // 2
    starts = np.arange(0, max(len(stream) - 1 - length, 0) + stride, stride)
    windows = np.append(stream, padding_id)[
        np.minimum(starts[:, None] + np.arange(length + 1), len(stream))
    ]
    labels = windows[:, 1:].copy()
    labels[1:, :-stride] = padding_id
    return windows[:, :-1], labels
