"""NumPy batches for `fit()`: on TensorFlow a `tf.data.Dataset`, which a strategy can share out."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batch, Batches

_AHEAD = 2  # batches


def by_pass(batches: Batches) -> Any:
    """Each iteration over it is the next pass."""
    passes = itertools.count(step=batches.per_pass if batches.batching.shuffle else 0)
    if not on_tensorflow():
        return _Steps(batches, passes.__next__, batches.per_pass)

    def next_pass(_: tf.Tensor) -> "tf.data.Dataset":
        first = tf.ensure_shape(tf.numpy_function(passes.__next__, [], tf.int64), ())
        return tf.data.Dataset.range(first, first + batches.per_pass)

    steps = tf.data.Dataset.range(1).flat_map(next_pass)
    return _at(batches, steps.apply(tf.data.experimental.assert_cardinality(batches.per_pass)))


def from_step(batches: Batches, step: Callable[[], int], count: int) -> Any:
    """For epochs of `count` batches. `step` tells how many the run has had."""
    if on_tensorflow():
        return _at(batches, tf.data.Dataset.counter(step()))
    return _Steps(batches, step, count)


class _Steps(keras.utils.PyDataset):
    """JAX and PyTorch do not wait for a device, so a batch is built while the last one runs."""

    def __init__(self, batches: Batches, first_step: Callable[[], int], count: int) -> None:
        super().__init__()
        self._batches, self._batch, self._first_step = batches, batches.by_step(), first_step
        self._first, self._count = 0, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return self._batch(self._first + range(self._count)[index])

    def __iter__(self) -> Iterator[Batch]:
        self.on_epoch_begin()
        return map(self.__getitem__, range(self._count))

    def on_epoch_begin(self) -> None:
        self._first = self._first_step()

    def take(self, count: int) -> "_Steps":
        """The first pass's first batches, the same each time."""
        return _Steps(self._batches, lambda: 0, min(count, self._count))


def _at(batches: Batches, steps: "tf.data.Dataset") -> "tf.data.Dataset":
    batch = batches.by_step()
    arrays = tf.nest.flatten(sample := batch(0))
    shapes = [each.shape if batches.shapes == 1 else [None] * each.ndim for each in arrays]

    def load(step: tf.Tensor) -> Any:
        kinds = [tf.as_dtype(each.dtype) for each in arrays]
        flat = tf.numpy_function(lambda step: tf.nest.flatten(batch(step)), [step], kinds)
        return tf.nest.pack_sequence_as(sample, list(map(tf.ensure_shape, flat, shapes)))

    options = tf.data.Options()
    # Each worker takes its rows of each batch.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # A CPU gains nothing by it, and TensorFlow would warn of a batch that waits for compiling.
    options.experimental_optimization.inject_prefetch = False
    dataset = steps.map(load).with_options(options)
    return dataset.prefetch(_AHEAD) if has_gpu() else dataset
