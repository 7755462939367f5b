"""How a caller wants examples batched."""

from typing import NamedTuple

import tensorflow as tf


class Batching(NamedTuple):
    tokens: int  # rows times row length
    shuffle: bool
    seed: int | None

    def shuffled(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        return rows.shuffle(len(rows), seed=self.seed) if self.shuffle else rows

    def with_seeds(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """`(batch, seed)` for stateless random ops. Without shuffling, every pass is the same."""
        seed = self.seed if self.shuffle or self.seed is not None else 0
        seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=self.shuffle)
        return tf.data.Dataset.zip(batches, seeds.batch(2, drop_remainder=True))
