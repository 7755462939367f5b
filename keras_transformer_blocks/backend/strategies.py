"""Sums and rows of all replicas, inside a step under `tf.distribute`."""

from typing import Any

from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow


def replica_context() -> Any:
    """None unless this code is one of several replicas."""
    if not on_tensorflow():
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


def summed(value: Tensor) -> Tensor:
    context = replica_context()
    return value if context is None else context.all_reduce("SUM", ops.convert_to_tensor(value))


def share_of_mean(total: Tensor, count: Tensor) -> Tensor:
    """This replica's `total` over the `count` of all replicas, whose gradients are summed."""
    return ops.divide_no_nan(total, summed(count))


def all_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The float `rows` of all replicas, and the places of this one's among them."""
    own, context = ops.arange(ops.shape(rows)[0]), replica_context()
    if context is None:
        return rows, own
    import tensorflow as tf

    # Not `all_gather`, whose gradient is wrong where the replicas have unequally many rows.
    replica = context.replica_id_in_sync_group
    count = tf.one_hot(replica, context.num_replicas_in_sync) * tf.cast(tf.size(own), tf.float32)
    counts = tf.cast(summed(count), tf.int32)
    before, after = tf.reduce_sum(counts[:replica]), tf.reduce_sum(counts[replica + 1 :])
    return summed(tf.pad(rows, [[before, after], [0, 0]])), own + before
