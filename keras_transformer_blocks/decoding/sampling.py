"""What shapes the choice of the next token. Every option has one value for each row."""

from collections.abc import Mapping

import tensorflow as tf

from keras_transformer_blocks.decoding.state import IMPOSSIBLE
from keras_transformer_blocks.layers import hashing

NO_TOKEN = -1  # pads a history on the left


def penalize_repetition(logits: tf.Tensor, history: tf.Tensor, penalty: tf.Tensor) -> tf.Tensor:
    """Move the logit of each token in `history` down by a factor (Keskar et al. 2019)."""
    seen = _mark(history, history != NO_TOKEN, tf.shape(logits))
    lowered = tf.where(logits > 0, logits / penalty[:, None], logits * penalty[:, None])
    return tf.where(seen, lowered, logits)


def block_ngrams(
    log_probabilities: tf.Tensor, history: tf.Tensor, size: tf.Tensor, end_id: int
) -> tf.Tensor:
    """Rule out each token that would complete `size` tokens in a row for a second time."""
    length = tf.shape(history)[1]
    back = tf.range(1, tf.clip_by_value(tf.reduce_max(size), 1, length + 1))
    padded = tf.pad(history, [[0, 0], [tf.size(back), 0]], constant_values=NO_TOKEN)
    # What stands before each token of the history, and before the next one.
    before = tf.gather(padded, tf.range(length + 1)[:, None] + tf.size(back) - back, axis=1)
    agrees = (before[:, :-1] == before[:, -1:]) & (before[:, :-1] != NO_TOKEN)
    repeats = tf.reduce_all(agrees | (back >= size[:, None, None]), axis=-1)
    repeats &= (size[:, None] > 0) & (history != NO_TOKEN) & (history != end_id)
    return tf.where(
        _mark(history, repeats, tf.shape(log_probabilities)), IMPOSSIBLE, log_probabilities
    )


def _mark(tokens: tf.Tensor, chosen: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """(rows, vocabulary), True at each row's chosen tokens."""
    places = tf.where(chosen)
    index = tf.stack([tf.cast(places[:, 0], tf.int32), tf.gather_nd(tokens, places)], axis=1)
    return tf.scatter_nd(index, tf.ones(tf.shape(index)[:1]), shape) > 0


def sample(
    log_probabilities: tf.Tensor, options: Mapping[str, tf.Tensor], step: tf.Tensor
) -> tf.Tensor:
    """One token a row, by `temperature`, then `top_k`, then `top_p`. Temperature 0 is greedy."""
    ranked, tokens = tf.math.top_k(log_probabilities, tf.shape(log_probabilities)[1])
    temperature, top_k, top_p = (options[n][:, None] for n in ("temperature", "top_k", "top_p"))
    rank = tf.range(tf.shape(ranked)[1])
    weights = tf.exp((ranked - ranked[:, :1]) / tf.maximum(temperature, 1e-20))
    weights = tf.where((temperature > 0) & ((top_k <= 0) | (rank < top_k)), weights, 0.0)
    ahead = tf.cumsum(weights, axis=1, exclusive=True)
    in_nucleus = (top_p >= 1) | (ahead < top_p * tf.reduce_sum(weights, axis=1, keepdims=True))
    cumulative = tf.cumsum(tf.where(in_nucleus, weights, 0.0), axis=1)

    # From the row's own seed, so that its draw does not depend on its batch.
    bits = hashing.combine(hashing.combine(options["seed"], step), 0)
    uniform = tf.cast(bits // 256 + 2**23, tf.float32) / 2**24
    passed = cumulative < uniform[:, None] * cumulative[:, -1:]
    return tf.gather(tokens, tf.reduce_sum(tf.cast(passed, tf.int32), axis=1), batch_dims=1)
