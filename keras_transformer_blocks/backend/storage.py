"""The buffers of a search. With fixed shapes they are whole from the start; otherwise they grow."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_transformer_blocks.backend.loops import has_fixed_shapes, scattered
from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow


def reserve(now: Tensor | int, later: Tensor | int) -> Tensor | int:
    """The size to allocate, for what is needed `now` and at most so much more `later`."""
    return now + later if has_fixed_shapes() else now


def regrown(nest: Any, is_full: Tensor | bool, copied: Callable[[], Any]) -> Any:
    """`copied()`, a larger `nest`, if it is full. What `reserve` sized for good never needs one."""
    return nest if has_fixed_shapes() else ops.cond(is_full, copied, lambda: nest)


def append(buffer: Tensor, length: Tensor, values: Tensor) -> Tensor:
    """Put `values` after the `length` entries on the last axis, which `reserve(0, ...)` sized."""
    if has_fixed_shapes():
        return buffer.at[..., length].set(values)
    return ops.concatenate([buffer, values[..., None]], axis=-1)


def slot_writer(
    start: Tensor, count: Tensor | int, slots: Tensor | int, may_use_xla: bool
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that writes (rows, heads, count, width) into (rows, heads, slots, width).

    In a graph it copies nothing else. TensorFlow's `ops.slice_update` would need XLA, which TF
    Serving turns off.
    """
    if not on_tensorflow():
        start = start if has_fixed_shapes() else int(start)
        return lambda old, new: ops.slice_update(old, [0, 0, start, 0], new)
    import tensorflow as tf

    def scatter(old: Tensor, new: Tensor) -> Tensor:
        _, heads, _, width = new.shape
        starts = tf.range(tf.shape(new)[0] * heads)[:, None] * slots + start
        places = tf.reshape(starts + tf.range(count), [-1, 1])
        flat, values = tf.reshape(old, [-1, width]), tf.reshape(new, [-1, width])
        written = tf.reshape(scattered(flat, places, values), tf.shape(old))
        return tf.ensure_shape(written, old.shape)

    def assign(old: Tensor, new: Tensor) -> Tensor:
        _, heads, _, width = new.shape
        written = tf.raw_ops.TensorStridedSliceUpdate(
            input=tf.reshape(old, [-1, slots * width]),  # a matrix is indexed faster
            begin=[0, start * width],
            end=[0, (start + count) * width],
            strides=[1, 1],
            value=tf.reshape(new, [-1, count * width]),
            end_mask=1,
        )
        return tf.reshape(written, [-1, heads, slots, width])

    return scatter if may_use_xla else assign  # which is faster, but XLA needs a constant `start`
