"""What a search is asked for, row by row."""

import dataclasses
import functools
from collections.abc import Mapping

import tensorflow as tf

from keras_transformer_blocks.decoding import sampling
from keras_transformer_blocks.decoding.state import IMPOSSIBLE, SpecialIds, gather
from keras_transformer_blocks.decoding.top_k import top_k

_MOST_BANNED = 3  # padding, start and end
_RERANKING = (("repetition_penalty", 1), ("no_repeat_ngram_size", 0))  # each with its "off"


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
        result = tf.nn.log_softmax(logits) + self._bans(every_id, ids)
        if "no_repeat_ngram_size" in options:
            size = options["no_repeat_ngram_size"]
            result = sampling.block_ngrams(result, history, size, special.end)
        if self.first_id is not None:
            forced = tf.where(every_id == self.first_id, 0.0, IMPOSSIBLE)
            result = tf.where(tf.shape(ids)[1] == 0, forced, result)
        return result

    def _bans(self, tokens: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        special = self.special
        banned = (tokens == special.padding) | (tokens == special.start)
        banned = tf.where(tokens == special.end, tf.shape(ids)[1] < self.min_new_tokens, banned)
        return tf.where(banned, IMPOSSIBLE, 0.0)

    def candidates(
        self, logits: tf.Tensor, rows: tf.Tensor, ids: tf.Tensor, count: int
    ) -> tuple[tf.Tensor, ...]:
        """A few `log_probabilities` a hypothesis, its best `count` among them, and their ids."""

        def from_all() -> tuple[tf.Tensor, ...]:
            return tuple(top_k(self.log_probabilities(logits, rows, ids), count))

        if self.first_id is not None:
            return from_all()
        from_best = functools.partial(self._from_best_logits, logits, ids, count)
        on = [tf.reduce_any(self.options[n] != off) for n, off in _RERANKING if n in self.options]
        return tf.cond(tf.reduce_any(on), from_all, from_best) if on else from_best()

    def _from_best_logits(
        self, logits: tf.Tensor, ids: tf.Tensor, count: int
    ) -> tuple[tf.Tensor, ...]:
        # A softmax takes a third of the time of its logarithm, and one value gives the normalizer.
        logits = tf.cast(logits, tf.float32)
        values, tokens = top_k(logits, count + _MOST_BANNED)
        best = tf.gather(tf.nn.softmax(logits), tokens[:, :1], batch_dims=1)
        return values - values[:, :1] + tf.math.log(best) + self._bans(tokens, ids), tokens

    def choose(
        self, logits: tf.Tensor, rows: tf.Tensor, ids: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability and the id of each row's next token: the most likely, or a sample."""

        def most_likely() -> tuple[tf.Tensor, ...]:
            found = self.candidates(logits, rows, ids, 1)
            best = tf.argmax(found[0], axis=1)
            return tuple(tf.gather(each, best, batch_dims=1) for each in found)

        def sampled() -> tuple[tf.Tensor, ...]:
            log_probabilities = self.log_probabilities(logits, rows, ids)
            tokens = sampling.sample(log_probabilities, self._of(rows), tf.shape(ids)[1])
            return tf.gather(log_probabilities, tokens, batch_dims=1), tokens

        if "temperature" not in self.options:
            return most_likely()
        # Sampling sorts the whole vocabulary.
        return tf.cond(tf.reduce_any(self._of(rows)["temperature"] > 0), sampled, most_likely)

    def _of(self, rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return gather(dict(self.options), rows)
