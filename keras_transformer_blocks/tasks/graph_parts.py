"""TensorFlow ops that several tasks' functions use."""

import tensorflow as tf

from keras_transformer_blocks.text.strings import stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer


def as_sentences(texts: tf.Tensor, prefix: str = "") -> tf.Tensor:
    """Without outer white space, and after `prefix`. A blank text stays empty."""
    texts = stripped(texts)
    if not prefix:
        return texts
    start = prefix if prefix[-1].isspace() else f"{prefix} "
    return tf.where(texts == "", texts, start + texts)


def tokenize_sentences(
    tokenizer: Tokenizer, texts: tf.Tensor, max_length: int, prefix: str = ""
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids for each text, as a model reads them, and whether it was cut."""
    texts, is_part = tokenizer._enough_of(as_sentences(texts, prefix), max_length)
    ids, was_cut = tokenizer._framed(tokenizer.tokenize(texts), max_length)
    return ids, is_part | was_cut


def lengths_of(rows: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(rows.row_lengths(), tf.int32)
