"""Loops, and dropping a search's finished rows.

JAX compiles a loop for one set of shapes. TensorFlow and PyTorch are faster with a batch that
shrinks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow


def has_fixed_shapes() -> bool:
    return keras.backend.backend() == "jax"


def loop(
    condition: Callable[[Any], Tensor],
    body: Callable[[Any], Any],
    start: Any,
    steady: Sequence[Tensor] = (),
) -> Any:
    """`while condition(nest): nest = body(nest)`. Where the backend allows it, any axis may change.

    Of the `steady` tensors of `start`, only the first axis may. A graph then knows their others.
    """
    if keras.backend.backend() == "jax":
        import jax

        return jax.lax.while_loop(condition, body, start)
    if on_tensorflow():
        import tensorflow as tf

        if not tf.executing_eagerly():
            known = set(map(id, steady))

            def invariant(tensor: Tensor) -> tf.TensorShape:
                free = [None] * tensor.shape.rank
                return tf.TensorShape([None, *tensor.shape[1:]] if id(tensor) in known else free)

            shapes = [tf.nest.map_structure(invariant, start)]
            return tf.while_loop(condition, lambda nest: [body(nest)], [start], shapes)[0]
    while condition(start):
        start = body(start)
    return start


def map_blocks(
    function: Callable[[Any], Tensor], blocks: Any, shape: Sequence[Any], dtype: Any, infers: bool
) -> Tensor:
    """`ops.map` over a nest, which may hold None, for results of this shape.

    Keras's own traces twice on TensorFlow, and on PyTorch its gradient takes quadratic time.
    """
    leaves = keras.tree.flatten(blocks)
    tensors = [each for each in leaves if each is not None]

    def of_tensors(own: Sequence[Tensor]) -> Tensor:
        left = iter(own)
        filled = [None if each is None else next(left) for each in leaves]
        return function(keras.tree.pack_sequence_as(blocks, filled))

    if keras.backend.backend() == "torch":
        return ops.stack(list(map(of_tensors, zip(*(t.unbind() for t in tensors), strict=True))))
    if not on_tensorflow():
        return ops.map(of_tensors, tensors)
    import tensorflow as tf

    if not infers:
        step = tf.autograph.experimental.do_not_convert(of_tensors)
        at_once = 1 if tf.executing_eagerly() else 2  # or TensorFlow would warn
        return tf.map_fn(step, tensors, fn_output_signature=dtype, parallel_iterations=at_once)

    def fill(index: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:  # LiteRT lacks `map_fn`'s lists
        new = tf.reshape(of_tensors(gather(tensors, index)), [1, -1])
        return index + 1, scattered(done, tf.reshape(index, [1, 1]), new)

    count = ops.shape(tensors[0])[0]
    start = (0, tf.zeros([count, math.prod(shape)], dtype))
    _, done = tf.while_loop(lambda index, _: index < count, fill, start, parallel_iterations=1)
    return tf.reshape(done, [count, *shape])


def scattered(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """TensorFlow's `tensor_scatter_nd_update`, which has no GPU kernel for bfloat16."""
    import tensorflow as tf

    dtype = tf.float32 if tensor.dtype == tf.bfloat16 and has_gpu() else tensor.dtype
    updated = tf.tensor_scatter_nd_update(tf.cast(tensor, dtype), indices, tf.cast(updates, dtype))
    return tf.cast(updated, tensor.dtype)


def drop(nest: Any, keep: Tensor, axis: int = 0) -> Any:
    """`nest` without the rows where `keep` is false. With fixed shapes they stay, to be ignored."""
    if has_fixed_shapes():
        return nest
    # On most steps no row ends, and nothing is copied.
    return ops.cond(ops.all(keep), lambda: nest, lambda: gather(nest, ops.nonzero(keep)[0], axis))


def gather(nest: Any, indices: Tensor, axis: int = 0) -> Any:
    """`ops.take` of each tensor, without the ops that TensorFlow spends on negative indices."""
    if not on_tensorflow():
        return keras.tree.map_structure(lambda tensor: ops.take(tensor, indices, axis), nest)
    import tensorflow as tf

    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, indices, axis=axis), nest)


def gather_by_row(nest: Any, indices: Tensor, axis: int = 1) -> Any:
    """As `gather`, with (rows, count) `indices`: each row has its own."""
    if on_tensorflow():  # where `take_along_axis` is thirty ops, and moves single numbers
        import tensorflow as tf

        return tf.nest.map_structure(lambda t: tf.gather(t, indices, axis=axis, batch_dims=1), nest)

    def take(tensor: Tensor) -> Tensor:
        shape = [indices.shape[0], *[1] * (tensor.ndim - 1)]
        shape[axis] = indices.shape[1]
        return ops.take_along_axis(tensor, ops.reshape(indices, shape), axis)

    return keras.tree.map_structure(take, nest)
