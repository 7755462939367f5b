"""Running a request in slices that bound its memory, and giving its reply a valid form."""

from collections.abc import Callable
from typing import Any

from keras_transformer_blocks.backend.devices import batch_factor
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.serving.limits import Tensors

_ROWS_AT_ONCE, _BEAMS_AT_ONCE = 64, 512


def rows_at_once(beams: int = 1) -> int:
    return min(_ROWS_AT_ONCE, _BEAMS_AT_ONCE // beams) * batch_factor()


def finite(scores: tf.Tensor) -> tf.Tensor:
    """REST writes an infinity or a NaN as invalid JSON, which would spoil the whole reply."""
    return tf.where(tf.math.is_finite(scores), scores, tf.float32.min)


def in_slices(function: Callable[..., Tensors], inputs: Tensors, at_once: int) -> Tensors:
    """`function(**inputs)`, on at most so many rows at a time."""
    specs = {name: tf.TensorSpec([None, *t.shape[1:]], t.dtype) for name, t in inputs.items()}
    traced = tf.function(lambda **rows: function(**rows), autograph=False)
    traced = traced.get_concrete_function(**specs)
    shapes = {name: output.shape for name, output in traced.structured_outputs.items()}

    def add_slice(start: tf.Tensor, done: Tensors) -> tuple[Any, ...]:
        new = traced(**{name: rows[start : start + at_once] for name, rows in inputs.items()})
        joined = {name: _joined(done[name], new[name]) for name in done}
        return start + at_once, {name: tf.ensure_shape(joined[name], shapes[name]) for name in done}

    nothing = {
        name: tf.zeros([0, *(size or 0 for size in output.shape[1:])], output.dtype)
        for name, output in traced.structured_outputs.items()
    }
    count = tf.shape(next(iter(inputs.values())))[0]
    return tf.while_loop(
        lambda start, _: start < count,
        add_slice,
        (tf.constant(0), nothing),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )[1]


def _joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Lists are padded to the longest of both."""
    if second.shape.rank == 1:
        return tf.concat([first, second], axis=0)
    sizes = tf.maximum(tf.shape(first), tf.shape(second))[1:]
    return tf.concat([padded(first, sizes), padded(second, sizes)], axis=0)


def padded(rows: tf.Tensor, sizes: Any) -> tf.Tensor:
    """To these sizes beyond the first axis, with zeros or empty strings."""
    after = tf.concat([[0], sizes - tf.shape(rows)[1:]], axis=0)
    filler = tf.zeros([], rows.dtype)
    return tf.pad(rows, tf.stack([0 * after, after], axis=1), constant_values=filler)
