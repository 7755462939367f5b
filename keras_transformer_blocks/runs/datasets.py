"""NumPy batches as a `tf.data.Dataset`, which a distribution strategy can share out."""

import itertools
from typing import Any

import tensorflow as tf

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.data.batches.batching import Batches

_AHEAD = 2  # batches


def by_pass(batches: Batches) -> tf.data.Dataset:
    """Each iteration over it is the next pass."""
    passes = itertools.count(step=batches.per_pass if batches.batching.shuffle else 0)

    def next_pass(_: tf.Tensor) -> tf.data.Dataset:
        first = tf.ensure_shape(tf.numpy_function(passes.__next__, [], tf.int64), ())
        return tf.data.Dataset.range(first, first + batches.per_pass)

    steps = tf.data.Dataset.range(1).flat_map(next_pass)
    return _at(batches, steps.apply(tf.data.experimental.assert_cardinality(batches.per_pass)))


def from_step(batches: Batches, step: int) -> tf.data.Dataset:
    """Pass after pass, without end."""
    return _at(batches, tf.data.Dataset.counter(step))


def _at(batches: Batches, steps: tf.data.Dataset) -> tf.data.Dataset:
    batch = batches.by_step()
    arrays = tf.nest.flatten(sample := batch(0))
    shapes = [each.shape if batches.shapes == 1 else [None] * each.ndim for each in arrays]

    def load(step: tf.Tensor) -> Any:
        kinds = [tf.int32] * len(shapes)
        flat = tf.numpy_function(lambda step: tf.nest.flatten(batch(step)), [step], kinds)
        return tf.nest.pack_sequence_as(sample, list(map(tf.ensure_shape, flat, shapes)))

    options = tf.data.Options()
    # Each worker takes its rows of each batch.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # A CPU gains nothing by it, and TensorFlow would warn of a batch that waits for compiling.
    options.experimental_optimization.inject_prefetch = False
    dataset = steps.map(load).with_options(options)
    return dataset.prefetch(_AHEAD) if has_gpu() else dataset
