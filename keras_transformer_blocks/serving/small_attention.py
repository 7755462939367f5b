"""Attention over few logits, by ops that oneDNN does not take over.

oneDNN builds a kernel for each new shape, and wakes its threads for each op. For one short request,
that takes several times as long as the attention itself.
"""

import functools

from keras import ops

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.layers.dot_product import Rules

_FEW_LOGITS = 2**14  # Beyond about so many, oneDNN is worth its threads.


class ShortRules(Rules):
    """For a model that does not generate. The size of each request decides."""

    def matmul(self, heads: tf.Tensor, shared: tf.Tensor, transposed: bool = False) -> tf.Tensor:
        usual = functools.partial(super().matmul, heads, shared, transposed)
        if self.group_size > 1:
            return usual()
        count = tf.reduce_prod(tf.shape(heads)[:3]) * tf.shape(shared)[2]
        return tf.cond(count <= _FEW_LOGITS, lambda: _matmul(heads, shared, transposed), usual)

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        usual = functools.partial(super().softmax, logits)
        return tf.cond(tf.size(logits) <= _FEW_LOGITS, lambda: _softmax(logits), usual)


class StepRules(Rules):
    """For a model that generates. Only its steps differ, and without a branch to pay for."""

    def matmul(self, heads: tf.Tensor, shared: tf.Tensor, transposed: bool = False) -> tf.Tensor:
        """Each query is a matrix of its own, since TensorFlow splits a taller one among threads."""
        if not self.is_step:
            return super().matmul(heads, shared, transposed)
        # Not from `heads`, so that all layers share these ops.
        (rows, queries), slots = ops.shape(self.queries.index), ops.shape(self.keys.index)[1]
        depth, width = (heads.shape[3], slots) if transposed else (slots, ops.shape(shared)[3])
        groups = (rows, heads.shape[1] // self.group_size, self.group_size * queries)
        apart = tf.reshape(heads, [*groups, 1, depth])
        product = _matmul(apart, tf.expand_dims(shared, 2), transposed)
        return tf.reshape(product, [rows, heads.shape[1], queries, width])

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        return _softmax(logits) if self.is_step else super().softmax(logits)


def _matmul(x: tf.Tensor, y: tf.Tensor, transposed: bool) -> tf.Tensor:
    if x.dtype == tf.float16:  # for which that op has no CPU kernel
        return tf.matmul(x, y, transpose_b=transposed)
    return tf.raw_ops.BatchMatMulV3(x=x, y=y, adj_y=transposed, Tout=x.dtype)


def _softmax(logits: tf.Tensor) -> tf.Tensor:
    weights = tf.exp(logits - tf.reduce_max(logits, -1, keepdims=True))
    return weights / tf.reduce_sum(weights, -1, keepdims=True)
