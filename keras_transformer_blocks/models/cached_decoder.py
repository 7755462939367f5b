"""A decoder's `call` for new tokens after cached ones, with the few ops that a search can afford.

Tokens are the rows of one matrix, (rows * length, features), so that a projection is a single op.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_transformer_blocks.layers.attention import Attention
from keras_transformer_blocks.layers.devices import has_gpu
from keras_transformer_blocks.layers.dot_product import KeysValues
from keras_transformer_blocks.layers.stacks import Decoder

Attend = Callable[[tf.Tensor, KeysValues], tf.Tensor]
# From a block's index and its new keys and values, to its cache with those in it
Store = Callable[[int, KeysValues], KeysValues]


class Context(NamedTuple):
    attend: Attend
    memories: Sequence[KeysValues]  # one for each block


def run_decoder(
    decoder: Decoder,
    x: tf.Tensor,
    positions: tf.Tensor,
    store: Store,
    attend: Attend,
    context: Context | None = None,
) -> tuple[tf.Tensor, list[KeysValues]]:
    """From `x`, (rows, length, features), to the outputs as a matrix, and the blocks' caches."""
    x = tf.reshape(decoder._start(x, positions, training=False), [-1, x.shape[-1]])
    heads, grown = _Heads(positions), []
    for index, block in enumerate(decoder.blocks):
        attention, add_norm = block.self_attention, block.self_attention_norm
        inputs = add_norm.sublayer_input(x)
        grown.append(store(index, heads.keys_and_values(attention, inputs)))
        x = add_norm(x, heads.attended(attention, inputs, attend, grown[-1]), training=False)
        if context is not None:
            attention, add_norm = block.cross_attention, block.cross_attention_norm
            inputs, memory = add_norm.sublayer_input(x), context.memories[index]
            x = add_norm(
                x, heads.attended(attention, inputs, context.attend, memory), training=False
            )
        x = block._apply_feed_forward(x, training=False)
    return decoder._finish(x), grown


class _Heads:
    """Between the matrix and (rows, heads, length, head_dim).

    On a CPU it gathers, because oneDNN builds a new kernel for every transposition.
    """

    def __init__(self, positions: tf.Tensor) -> None:
        self._positions = positions
        self._rows, self._length = tf.unstack(tf.shape(positions))
        self._orders = functools.cache(self._new_orders)

    def keys_and_values(self, attention: Attention, x: tf.Tensor) -> KeysValues:
        keys = self._split(attention, attention.key_dense(x), with_positions=True)
        return KeysValues(keys, self._split(attention, attention.value_dense(x)))

    def attended(
        self, attention: Attention, x: tf.Tensor, attend: Attend, memory: KeysValues
    ) -> tf.Tensor:
        queries = self._split(attention, attention.query_dense(x), with_positions=True)
        count, width = attention.num_heads, attention._head_dim
        vectors = attend(queries, memory)
        if has_gpu():
            vectors = tf.transpose(vectors, [0, 2, 1, 3])
        else:
            vectors = tf.gather(tf.reshape(vectors, [-1, width]), self._orders(count)[1])
        return attention.output_dense(tf.reshape(vectors, [-1, count * width]))

    def _split(self, attention: Attention, x: tf.Tensor, with_positions: bool = False) -> tf.Tensor:
        count, width = x.shape[1] // attention._head_dim, attention._head_dim
        x = tf.reshape(x, [self._rows, self._length, count, width])
        if with_positions:
            x = attention._with_positions(x, self._positions)
        if has_gpu():
            return tf.transpose(x, [0, 2, 1, 3])
        return tf.gather(tf.reshape(x, [-1, width]), self._orders(count)[0])

    def _new_orders(self, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The indices that turn (rows, length, heads) into (rows, heads, length), and back."""
        every = tf.range(self._rows * self._length * count)
        there = tf.transpose(tf.reshape(every, [self._rows, self._length, count]), [0, 2, 1])
        return there, tf.math.invert_permutation(tf.reshape(there, [-1]))
