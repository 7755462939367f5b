"""What translating gives for each sentence."""

from typing import NamedTuple

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf

NO_SCORE = float(np.finfo("float32").min)  # of a candidate that there is not
# Why an output is not to be trusted, or 0. A row has the highest of its sentences'.
UNKNOWN, TOO_LONG, TOO_SHORT, TOO_MUCH_MARKUP, CUT = range(1, 6)


class Results(NamedTuple):
    texts: tf.Tensor  # (sentences, candidates), the best first
    scores: tf.Tensor  # likewise, by which they are ranked
    plain: tf.Tensor  # of the best, as are the rest: what later sentences have as context
    score: tf.Tensor
    reason: tf.Tensor

    @staticmethod
    def unchanged(texts: tf.Tensor, width: int, reason: tf.Tensor) -> "Results":
        zeros, shape = tf.zeros_like(texts, tf.float32), [tf.size(texts), width]
        scores = tf.broadcast_to(tf.where(tf.range(width) == 0, 0.0, NO_SCORE), shape)
        candidates = tf.broadcast_to(texts[:, None], shape)
        return Results(candidates, scores, tf.zeros_like(texts), zeros, reason)
