"""Sentences in capitals, which most models copy or garble."""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import matches, without
from keras_transformer_blocks.translation.characters import STAND_IN
from keras_transformer_blocks.translation.context import as_sentences
from keras_transformer_blocks.translation.engine import Engine


def lowered(sentences: tf.Tensor) -> tf.Tensor:
    """Lower all but the first letter and the stand-ins."""
    lower = tf.strings.regex_replace(tf.strings.lower(sentences, "utf-8"), r"x(\d+)x", r"X\1X")
    return as_sentences(lower[:, None], sentences)[:, 0]


def are_to_lower(engine: Engine, sentences: tf.Tensor) -> tf.Tensor:
    """True for those in capitals that have fewer tokens once `lowered`.

    That leaves out an acronym, and all sentences of a model that learned from capitals.
    """
    words = without(sentences, STAND_IN)
    in_capitals = matches(words, r"[^\p{Ll}\p{Lo}]*\p{Lu}{2}[^\p{Ll}\p{Lo}]*")
    own = tf.where(in_capitals, sentences, "")
    ids, _ = engine.source_ids(tf.concat([own, lowered(own)], axis=0))
    upper, lower = tf.split(ids.row_lengths(), 2)
    return in_capitals & ((lower < upper) | (upper >= engine.max_length))
