"""What a search is asked for, row by row."""

import dataclasses
from collections.abc import Mapping

import tensorflow as tf

from keras_transformer_blocks.decoding import sampling
from keras_transformer_blocks.decoding.state import IMPOSSIBLE, SpecialIds, gather


@dataclasses.dataclass(frozen=True)
class Request:
    """`rows` below says which row of the request each hypothesis belongs to."""

    limits: tf.Tensor  # (batch,)
    special: SpecialIds
    length_penalty: float
    # (batch, length), padded on the left with NO_TOKEN. The search feeds in its last token.
    prompts: tf.Tensor
    options: Mapping[str, tf.Tensor] = dataclasses.field(default_factory=dict)  # each (batch,)
    early_stopping: bool = False
    min_new_tokens: int = 0
    first_id: int | None = None

    def log_probabilities(self, logits: tf.Tensor, rows: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        """Of the token after `ids`. Padding, the start token and blocked n-grams are ruled out."""
        logits, options, special = tf.cast(logits, tf.float32), self._of(rows), self.special
        history = tf.concat([tf.gather(self.prompts, rows), ids], axis=1)
        if "repetition_penalty" in options:
            logits = sampling.penalize_repetition(logits, history, options["repetition_penalty"])
        every_id = tf.range(tf.shape(logits)[-1])
        banned = (every_id == special.padding) | (every_id == special.start)
        banned = tf.where(every_id == special.end, tf.shape(ids)[1] < self.min_new_tokens, banned)
        result = tf.nn.log_softmax(logits) + tf.where(banned, IMPOSSIBLE, 0.0)
        if "no_repeat_ngram_size" in options:
            size = options["no_repeat_ngram_size"]
            result = sampling.block_ngrams(result, history, size, special.end)
        if self.first_id is not None:
            forced = tf.where(every_id == self.first_id, 0.0, IMPOSSIBLE)
            result = tf.where(tf.shape(ids)[1] == 0, forced, result)
        return result

    def choose(self, log_probabilities: tf.Tensor, rows: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        if "temperature" in self.options:
            return sampling.sample(log_probabilities, self._of(rows), step)
        return tf.argmax(log_probabilities, axis=-1, output_type=tf.int32)

    def _of(self, rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return gather(dict(self.options), rows)
