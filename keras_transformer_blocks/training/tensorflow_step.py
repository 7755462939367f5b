"""The parts of a training step that only the TensorFlow backend has."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def minimize(model: keras.Model, compute_loss: Callable[[], tf.Tensor]) -> None:
    with tf.GradientTape() as tape:
        loss = model.optimizer.scale_loss(compute_loss())
    gradients = tape.gradient(loss, model.trainable_weights)
    # An embedding's gradient is sparse, which is slower here and has no fixed shape for XLA.
    dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
    # Weight decay needs no gradient, and would otherwise run even if the batch is refused.
    with tf.control_dependencies([loss]):
        model.optimizer.apply(dense, model.trainable_weights)


def with_xla_if_fixed(step: Callable[[Any], Any], data: Any) -> Callable[[Any], Any]:
    """Compile `step` with XLA if the shapes of `data` are fixed.

    Keras traces the first batch with its exact shape, and any other shape with unknown sizes. So
    XLA compiles once, and batches of other shapes share one ordinary graph.
    """
    tensors = [tensor for tensor in tf.nest.flatten(data) if tensor is not None]
    fixed = all(tensor.shape.is_fully_defined() for tensor in tensors)
    if not fixed or tf.executing_eagerly() or tf.distribute.has_strategy():
        return step
    return tf.function(step, jit_compile=True, autograph=False)


def after_checking_ids(data: Any, ids: list[tuple[str, tf.Tensor, int]]) -> Any:
    """`data`, available only once each named tensor is known to lie within its vocabulary."""
    with tf.control_dependencies([_assert_in_vocabulary(*entry) for entry in ids]):
        return tf.nest.map_structure(lambda t: None if t is None else tf.identity(t), data)


def _assert_in_vocabulary(name: str, ids: tf.Tensor, vocabulary_size: int) -> tf.Operation:
    lowest, highest = tf.reduce_min(ids), tf.reduce_max(ids)
    return tf.debugging.Assert(
        (lowest >= 0) & (tf.cast(highest, tf.int64) < vocabulary_size),
        [
            f"`{name}` holds an id outside the model's range, "
            f"which is 0 to {vocabulary_size - 1}. Its lowest and highest are",
            lowest,
            highest,
        ],
    )
