"""The product with the output table, laid out once for all the steps of a search."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer_blocks.layers.devices import has_gpu

_BLOCK = 64  # ids
_FEWEST_VALUES_FOR_BLOCKS = 2**22  # a smaller table stays in the CPU's cache


def output_projection(table: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """`x @ tableᵀ` for a matrix `x`. A product that transposes at each step is much slower."""
    size, width = table.shape
    if size * width < _FEWEST_VALUES_FOR_BLOCKS or has_gpu():
        transposed = tf.transpose(table)
        return lambda x: tf.matmul(x, transposed)

    # With few rows a step waits for memory, and a CPU reads the table fastest block by block.
    count = -(-size // _BLOCK)
    padded = tf.pad(table, [[0, count * _BLOCK - size], [0, 0]])
    blocks = tf.transpose(tf.reshape(padded, [count, _BLOCK, width]), [0, 2, 1])

    def project(x: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(x)[0]
        by_block = tf.reshape(tf.matmul(x[None], blocks), [-1, _BLOCK])
        by_row = tf.gather(by_block, tf.range(rows)[:, None] + rows * tf.range(count))
        return tf.reshape(by_row, [-1, count * _BLOCK])[:, :size]

    return project
