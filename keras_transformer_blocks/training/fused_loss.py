"""The output projection and the cross-entropy as one function with its own gradient.

The logits are by far the largest tensor of a training step. Written this way, the step passes
over them fewer times and builds no one-hot tensor. `loss.cross_entropy` is the plain path.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer_blocks.backend.devices import has_gpu


class FusedLoss(NamedTuple):
    """Each field has one value per token. Only `smoothed` has a gradient."""

    smoothed: tf.Tensor
    unsmoothed: tf.Tensor
    correct: tf.Tensor


def fused_cross_entropy(
    hidden: tf.Tensor, table: tf.Tensor, labels: tf.Tensor, label_smoothing: float
) -> FusedLoss:
    """The loss of the logits `hidden @ tableᵀ`, for (tokens, width) and (vocabulary, width)."""
    vocabulary_size = table.shape[0]

    @tf.custom_gradient
    def losses(hidden: tf.Tensor, table: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        hidden32, table32 = _float32(hidden), _float32(table)
        logits = _float32(tf.matmul(hidden, table, transpose_b=True))
        largest = tf.reduce_max(logits, axis=1)
        exponentials = tf.exp(logits - largest[:, None])
        normalizer = tf.reduce_sum(exponentials, axis=1)
        log_normalizer = largest + tf.math.log(normalizer)

        label_logit = tf.gather(logits, labels, batch_dims=1)
        mean_row = tf.reduce_mean(table32, axis=0)
        mean_logit = tf.reduce_sum(hidden32 * mean_row, axis=1)
        unsmoothed = log_normalizer - label_logit
        smoothed = unsmoothed + label_smoothing * (label_logit - mean_logit)
        # Where all logits are equal, every label is a maximum and none is a prediction.
        correct = _float32((label_logit >= largest) & (normalizer < vocabulary_size))

        def gradient(upstream: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # d loss / d logits = softmax - target. Each part is multiplied out alone, and the
            # softmax's division moves to the narrow side of its product.
            upstream, inverse = upstream[:, None], 1 / normalizer[:, None]
            unnormalized = tf.cast(exponentials, hidden.dtype)
            weighted = hidden32 * upstream

            expected_row = _float32(tf.matmul(unnormalized, table)) * inverse
            target_row = (1 - label_smoothing) * tf.gather(table32, labels)
            target_row += label_smoothing * mean_row
            for_hidden = (expected_row - target_row) * upstream

            for_table = _sum_over_tokens(unnormalized, weighted, normalizer)
            of_labels = tf.math.unsorted_segment_sum(weighted, labels, vocabulary_size)
            for_table -= (1 - label_smoothing) * of_labels
            for_table -= label_smoothing / vocabulary_size * tf.reduce_sum(weighted, axis=0)
            return tf.cast(for_hidden, hidden.dtype), tf.cast(for_table, table.dtype)

        return (smoothed, unsmoothed, correct), gradient

    return FusedLoss(*losses(hidden, table))


def _sum_over_tokens(wide: tf.Tensor, narrow: tf.Tensor, divisors: tf.Tensor) -> tf.Tensor:
    """`wideᵀ @ (narrow / divisors)`, with one divisor for each row."""
    if has_gpu():
        scaled = tf.cast(narrow / divisors[:, None], wide.dtype)
        return _float32(tf.matmul(wide, scaled, transpose_a=True))
    # On a CPU, XLA's product with a transposed left side is half as fast.
    scaled = tf.cast(tf.transpose(narrow) / divisors, wide.dtype)
    return tf.transpose(_float32(tf.matmul(scaled, wide)))


def _float32(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32)
