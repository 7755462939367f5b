"""TensorFlow ops that several tasks' functions use."""

import tensorflow as tf

from keras_transformer_blocks.text import SentencePieceTokenizer

SPACES = r"[\s\pZ]+"


def stripped(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, f"^{SPACES}|{SPACES}$", "")


def tokenize_sentences(
    tokenizer: SentencePieceTokenizer, texts: tf.Tensor, max_length: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids for each text, the end id included, and whether it was cut."""
    ids = tokenizer.tokenize(tokenizer._enough_of(stripped(texts), max_length))
    return cut_and_end(ids, max_length, tokenizer.end_id)


def cut_and_end(
    ids: tf.RaggedTensor, max_length: int, end_id: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    ends = tf.fill([ids.nrows(), 1], end_id)
    return tf.concat([ids[:, : max_length - 1], ends], axis=1), ids.row_lengths() >= max_length


def lengths_of(rows: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(rows.row_lengths(), tf.int32)


def finite(scores: tf.Tensor) -> tf.Tensor:
    """REST writes an infinity or a NaN as invalid JSON, which would spoil the whole reply."""
    return tf.where(tf.math.is_finite(scores), scores, tf.float32.min)
