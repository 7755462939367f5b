"""Several devices: their number, and the sums and rows of all replicas under `tf.distribute`."""

import contextlib
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow


def current_strategy() -> Any:
    """The one whose scope this code is in, or None."""
    if not on_tensorflow():
        return None
    import tensorflow as tf

    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else None


def scope_of(model: keras.Model) -> contextlib.AbstractContextManager:
    return model.distribute_strategy.scope() if on_tensorflow() else contextlib.nullcontext()


def replicas_of(model: keras.Model) -> int:
    """Those that each run a step on their own rows. On JAX, one step spans all devices."""
    return model.distribute_strategy.num_replicas_in_sync if on_tensorflow() else 1


def row_shards() -> int:
    """The equal shares in which `keras.distribution` needs a batch's rows."""
    distribution = keras.distribution.distribution()
    if distribution is None or on_tensorflow():
        return 1
    mesh = distribution.device_mesh
    return dict(zip(mesh.axis_names, mesh.shape, strict=True)).get(distribution.batch_dim_name, 1)


def devices_of(model: keras.Model) -> int:
    """Those that share each batch, on any backend."""
    return replicas_of(model) * row_shards()


def iterations_of(optimizer: keras.Optimizer) -> Tensor:
    """The updates so far, also inside a compiled step."""
    if keras.backend.backend() == "jax":
        from keras_transformer_blocks.backend import jax_step

        if (traced := jax_step.iterations()) is not None:
            return traced
    return ops.convert_to_tensor(optimizer.iterations)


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
