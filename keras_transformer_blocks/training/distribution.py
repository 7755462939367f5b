"""Means over the tokens of all replicas, under `tf.distribute`."""

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor


def share_of_mean(total: Tensor, count: Tensor) -> Tensor:
    """This replica's `total` over the `count` of all replicas, whose gradients are summed."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        context = tf.distribute.get_replica_context()
        if context is not None and context.num_replicas_in_sync > 1:
            count = context.all_reduce("SUM", ops.convert_to_tensor(count))
    return ops.divide_no_nan(total, count)
