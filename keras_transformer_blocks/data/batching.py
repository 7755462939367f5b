"""Batches that depend only on a seed, the pass and their place in it.

So a run can go on at any step, and all workers see the same batch.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.backend.devices import has_gpu

Batch = tuple[Any, np.ndarray]  # inputs and labels, all int32
_AHEAD = 2  # batches


class Batching(NamedTuple):
    tokens: int  # rows times row length, of each part
    shuffle: bool
    seed: int
    parts: int = 1  # of a batch, which the model runs one after another

    def rows(self, row_length: int, available: int) -> int:
        return min(max(self.tokens // row_length, 1), -(-available // self.parts)) * self.parts

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))

    def shuffled(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(values) if self.shuffle else values


class Batches(NamedTuple):
    batching: Batching
    per_pass: int
    plan: Callable[[np.random.Generator], Sequence[Any]]  # what each batch of a pass holds
    build: Callable[[Any, np.random.Generator], Batch]  # from one item of the plan
    shapes: int | None = None  # if they are few; a pass then begins with one batch of each

    def by_pass(self) -> tf.data.Dataset:
        """Each iteration over it is the next pass."""
        passes = itertools.count(step=self.per_pass if self.batching.shuffle else 0)

        def next_pass(_: tf.Tensor) -> tf.data.Dataset:
            first = tf.ensure_shape(tf.numpy_function(passes.__next__, [], tf.int64), ())
            return tf.data.Dataset.range(first, first + self.per_pass)

        steps = tf.data.Dataset.range(1).flat_map(next_pass)
        return self._at(steps.apply(tf.data.experimental.assert_cardinality(self.per_pass)))

    def from_step(self, step: int) -> tf.data.Dataset:
        """Pass after pass, without end."""
        return self._at(tf.data.Dataset.counter(step))

    def _at(self, steps: tf.data.Dataset) -> tf.data.Dataset:
        @functools.lru_cache(1)
        def plan(number: int) -> Sequence[Any]:
            return self.plan(self.batching.random(number))

        def batch(step: int) -> Batch:
            number, place = divmod(int(step), self.per_pass)
            return self.build(plan(number)[place], self.batching.random(number, place))

        sample = batch(0)
        arrays = tf.nest.flatten(sample)
        shapes = [each.shape if self.shapes == 1 else [None] * each.ndim for each in arrays]

        def load(step: tf.Tensor) -> Any:
            kinds = [tf.int32] * len(shapes)
            flat = tf.numpy_function(lambda step: tf.nest.flatten(batch(step)), [step], kinds)
            return tf.nest.pack_sequence_as(sample, list(map(tf.ensure_shape, flat, shapes)))

        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA  # each worker takes its rows of each batch
        )
        # A CPU gains nothing by it, and TensorFlow would warn of a batch that waits for compiling.
        options.experimental_optimization.inject_prefetch = False
        batches = steps.map(load).with_options(options)
        return batches.prefetch(_AHEAD) if has_gpu() else batches
