"""Text to text as TensorFlow ops. `predict`, `score` and the export all run these."""

import dataclasses

import tensorflow as tf

from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.models.generation import default_limits
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.training.loss import cross_entropy

_SURROUNDING_SPACE = r"^[\s\pZ]+|[\s\pZ]+$"


@dataclasses.dataclass(frozen=True)
class TranslationGraph:
    """No op here can fail on a row's content, and no row's result depends on another row."""

    model: Transformer
    source_tokenizer: SentencePieceTokenizer
    target_tokenizer: SentencePieceTokenizer
    max_length: int

    def translate(
        self, text: tf.Tensor, *, beams: int, length_penalty: float, max_new_tokens: int | None
    ) -> dict[str, tf.Tensor]:
        source, was_cut = tokenize_sentences(self.source_tokenizer, text, self.max_length)
        lengths = tf.cast(source.row_lengths(), tf.int32)
        blank = lengths == 1
        limits = default_limits(lengths) if max_new_tokens is None else max_new_tokens
        found = self.model.generate(
            source.to_tensor(self.model.padding_id),
            beams=beams,
            length_penalty=length_penalty,
            max_new_tokens=tf.where(blank, 1, limits),
        )
        return {
            "text": tf.where(blank, "", self.target_tokenizer.detokenize(found["ids"])),
            "score": tf.where(blank, 0.0, _finite(found["log_probabilities"])),
            "truncated": ~blank & (was_cut | found["truncated"]),
        }

    def score(self, source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        source_ids, source_was_cut = tokenize_sentences(
            self.source_tokenizer, source, self.max_length
        )
        # Long enough for whatever `translate` writes by default.
        longest_target = default_limits(self.max_length)
        labels, target_was_cut = tokenize_sentences(self.target_tokenizer, target, longest_target)
        starts = tf.fill([labels.nrows(), 1], self.model.start_id)
        target_ids = tf.concat([starts, labels[:, :-1]], axis=1)

        padding_id = self.model.padding_id
        inputs = (source_ids.to_tensor(padding_id), target_ids.to_tensor(padding_id))
        losses = cross_entropy(labels.to_tensor(padding_id), self.model(inputs, training=False))
        real = tf.sequence_mask(labels.row_lengths(), tf.shape(losses)[1])
        totals = -tf.reduce_sum(tf.where(real, losses, 0.0), axis=1)
        blank = (source_ids.row_lengths() == 1) & (labels.row_lengths() == 1)
        return {
            "score": tf.where(blank, 0.0, _finite(totals)),
            "truncated": source_was_cut | target_was_cut,
        }


def tokenize_sentences(
    tokenizer: SentencePieceTokenizer, texts: tf.Tensor, max_length: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids for each text, the end id included, and whether it was cut."""
    stripped = tf.strings.regex_replace(texts, _SURROUNDING_SPACE, "")
    ids, was_cut = tokenizer._tokenize_prefix(stripped, max_length - 1)
    return tf.concat([ids, tf.fill([ids.nrows(), 1], tokenizer.end_id)], axis=1), was_cut


def _finite(scores: tf.Tensor) -> tf.Tensor:
    """REST writes an infinity or a NaN as invalid JSON, which would spoil the whole reply."""
    return tf.where(tf.math.is_finite(scores), scores, tf.float32.min)
