"""Dropout whose mask is a hash of each value's place, which costs far less than random numbers."""

import math
from collections.abc import Callable

import keras
from keras import ops

from keras_transformer_blocks.backend import hashing
from keras_transformer_blocks.backend.strategies import replica_context
from keras_transformer_blocks.layers.base import Tensor


def new_seed(generator: keras.random.SeedGenerator) -> Tensor:
    state = generator.next()
    seed, context = hashing.combine(state[0], state[1]), replica_context()
    return seed if context is None else hashing.combine(seed, context.replica_id_in_sync_group)


def drop_out(x: Tensor, rate: Tensor, seed: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`rows` and `columns` are integers that broadcast to the shape of `x`, and name each place."""
    bits = hashing.crossed(hashing.combine(seed, rows), hashing.combine(seed + 1, columns))
    share = ops.cast(1 - rate, x.dtype) if ops.is_tensor(rate) else 1 - rate
    return x * (ops.cast(hashing.is_above(bits, rate), x.dtype) / share)


class Dropout(keras.layers.Dropout):
    """Keras's, so that code which looks for dropout layers finds it. It has no `noise_shape`."""

    # In place of `rate`, while a schedule changes it inside a compiled step.
    scheduled_rate: Callable[[], Tensor] | None = None

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        rate = self.rate if self.scheduled_rate is None else self.scheduled_rate()
        *outer, width = ops.shape(inputs)
        rows = ops.reshape(ops.arange(math.prod(outer), dtype="int32"), (*outer, 1))
        columns = ops.arange(width, dtype="int32")
        return drop_out(inputs, rate, new_seed(self.seed_generator), rows, columns)


class DropPath(Dropout):
    """Drops whole rows of the batch: stochastic depth (Huang et al. 2016)."""

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        ones = ops.ones((ops.shape(inputs)[0], *[1] * (len(inputs.shape) - 1)), inputs.dtype)
        return inputs * super().call(ones, training) if training else inputs
