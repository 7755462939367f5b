"""A few best of a large vocabulary, faster than `tf.math.top_k` finds them on a CPU."""

import tensorflow as tf

from keras_transformer_blocks.decoding.state import IMPOSSIBLE
from keras_transformer_blocks.layers.devices import has_gpu

_BLOCK = 64


def top_k(scores: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Exactly `tf.math.top_k` of (rows, size), or of all `size` if there are fewer than `k`.

    The best `k` lie in the `k` blocks with the highest maxima, and a maximum is vectorized.
    """
    size = scores.shape[1]
    if size is None or size < 2 * k * _BLOCK or has_gpu():
        return tf.math.top_k(scores, tf.minimum(k, tf.shape(scores)[1]))
    padded = tf.pad(scores, [[0, 0], [0, -size % _BLOCK]], constant_values=IMPOSSIBLE)
    blocks = tf.reshape(padded, [-1, padded.shape[1] // _BLOCK, _BLOCK])
    # In order, so that a tie goes to the lower index, and never to the padding.
    best = tf.sort(tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices)
    candidates = tf.reshape(tf.gather(blocks, best, batch_dims=1), [-1, k * _BLOCK])
    values, places = tf.math.top_k(candidates, k)
    return values, tf.gather(best, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK
