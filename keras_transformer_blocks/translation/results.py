"""What translating gives for each sentence."""

from typing import NamedTuple

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf

NO_SCORE = float(np.finfo("float32").min)  # of a candidate that there is not
# Why an output is not to be trusted. A row has the last of its sentences' reasons.
REASONS = (
    "",
    "placeholder",
    "unknown characters",
    "too long",
    "too short",
    "too much markup",
    "divided sentence",
    "length",
    "long text",
    "long sentence",
)
MISPLACED, UNKNOWN, TOO_LONG, TOO_SHORT, TOO_MUCH_MARKUP, DIVIDED = range(1, 7)
LENGTH, LONG_TEXT, LONG_SENTENCE = range(7, len(REASONS))


def flagged(reasons: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs `truncated` and `reason`, for indices into `REASONS`."""
    return {"truncated": reasons > 0, "reason": tf.gather(REASONS, reasons)}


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
