"""The parts of a training step that only the TensorFlow backend has."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer_blocks.backend import strategies
from keras_transformer_blocks.backend.tensors import LossSums


def minimize(model: keras.Model, loss_sums: LossSums, data: Any, parts: int) -> None:
    """Take the step that the whole batch gives, however it is split into replicas and `parts`."""
    if parts == 1:
        loss, _, gradients = _gradients(model, loss_sums, data, strategies.share_of_mean)
    else:
        loss, gradients = _gradients_in_parts(model, loss_sums, data, parts)
    # Weight decay needs no gradient, and would otherwise run even if the batch is refused.
    with tf.control_dependencies([loss]):
        model.optimizer.apply(_ready_to_clip(model.optimizer, gradients), model.trainable_weights)


def _gradients(
    model: keras.Model, loss_sums: LossSums, data: Any, mean: Callable[..., tf.Tensor]
) -> tuple[Any, Any, list[Any]]:
    """The loss `mean(total, count)`, that count, and the gradients."""
    with tf.GradientTape() as tape:
        total, count = loss_sums(data)
        loss = model.optimizer.scale_loss(mean(total, count))
    gradients = tape.gradient(loss, model.trainable_weights)
    # An embedding's gradient is sparse, which is slower here and has no fixed shape for XLA.
    return loss, count, [None if g is None else tf.convert_to_tensor(g) for g in gradients]


def _gradients_in_parts(
    model: keras.Model, loss_sums: LossSums, data: Any, parts: int
) -> tuple[Any, list[Any]]:
    def add_part(index: tf.Tensor, count: tf.Tensor, sums: list[tf.Tensor]) -> tuple[Any, ...]:
        part = tf.nest.map_structure(lambda t: t if t is None else _part(t, index, parts), data)
        # Of the part's mean, since the gradients of a sum could overflow float16.
        _, own_count, gradients = _gradients(model, loss_sums, part, tf.math.divide_no_nan)
        sums = [
            old if new is None else old + tf.ensure_shape(new * own_count, old.shape)
            for old, new in zip(sums, gradients, strict=True)
        ]
        return index + 1, count + own_count, sums

    start = (0, 0.0, [tf.zeros(weight.shape, weight.dtype) for weight in model.trainable_weights])
    _, count, sums = tf.while_loop(lambda i, *_: i < parts, add_part, start, parallel_iterations=1)
    count = strategies.summed(count)
    return count, [tf.math.divide_no_nan(each, count) for each in sums]


def _part(tensor: tf.Tensor, index: tf.Tensor, parts: int) -> tf.Tensor:
    rows = tensor.shape[0]
    if rows is None or rows % parts:
        return tensor[index::parts]
    return tf.gather(tensor, tf.range(0, rows, parts) + index)  # a fixed shape, as XLA needs


def _ready_to_clip(optimizer: keras.Optimizer, gradients: list[Any]) -> list[Any]:
    """Keras clips each replica's gradients before it sums them. So the first gets the whole sum."""
    context, inner = strategies.replica_context(), getattr(optimizer, "inner_optimizer", optimizer)
    if context is None or not (inner.global_clipnorm or inner.clipnorm or inner.clipvalue):
        return gradients
    sums = iter(context.all_reduce("SUM", [each for each in gradients if each is not None]))
    is_first = tf.equal(context.replica_id_in_sync_group, 0)
    return [g if g is None else next(sums) * tf.cast(is_first, g.dtype) for g in gradients]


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
