"""Carrying over the characters that an imported tokenizer cannot read.

A model that copies one writes its unknown token. But it also does for a letter of its own language
that it cannot spell, so the token's neighbours have to agree.
"""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.strings import matches, repair_utf8, stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import SPACE_MARK


def carried_over(
    tokenizer: ImportedTokenizer, source: tf.Tensor, target_tokenizer: Tokenizer, ids: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The text of one translation's `ids`, and whether a character of its source is lost.

    A source of which no word can be read stays as it is.
    """
    spellings = tokenizer.spellings(source[None])
    source_ids = tokenizer.ids_of(spellings).values
    read, written = tf.gather(tokenizer.pieces, source_ids), tf.gather(target_tokenizer.pieces, ids)
    givers = tf.where(source_ids == tokenizer.unknown_id)[:, 0]
    takers = tf.where(ids == target_tokenizer.unknown_id)[:, 0]
    (before, after), (behind, ahead) = _around(read, givers), _around(written, takers)

    apart = tf.abs(tf.range(tf.size(takers))[:, None] - tf.range(tf.size(givers)))
    likeness = tf.cast(behind[:, None] == before, tf.float32) - 0.01 * tf.cast(apart, tf.float32)
    likeness += 2 * tf.cast(ahead[:, None] == after, tf.float32)
    in_word = matches(ahead, r"\pL.*")[:, None]
    is_alike = in_word == matches(after, r"\pL.*")
    # One letter must not take the place of another, as at the start of another word.
    is_letter = matches(tf.gather(spellings.values, givers), r".*\pL")
    is_alike &= ~(in_word & is_letter) | (ahead[:, None] == after)
    is_pair = _mutually_best(tf.where(is_alike, likeness, float("-inf"))) & is_alike

    given = tf.strings.regex_replace(tf.gather(spellings.values, givers), SPACE_MARK, " ")
    taken = tf.strings.reduce_join(tf.where(is_pair, given, ""), axis=1)
    taken = tf.where(taken == "", tf.gather(written, takers), taken)
    text = tf.strings.reduce_join(tf.tensor_scatter_nd_update(written, takers[:, None], taken))
    is_unread = ~tf.reduce_any(matches(read, r".*\pL.*")) & matches(source, r".*\pL.*")
    is_lost = is_unread | ~tf.reduce_all(tf.reduce_any(is_pair, axis=0))
    return tf.where(is_unread, source, stripped(repair_utf8(text))), is_lost


def _around(pieces: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = tf.strings.lower(tf.concat([[""], pieces, [""]], axis=0), "utf-8")
    return tf.gather(padded, places), tf.gather(padded, places + 2)


def _mutually_best(values: tf.Tensor) -> tf.Tensor:
    """The entries that are the first of the highest, both in their row and in their column."""
    is_best = tf.ones_like(values, tf.bool)
    for axis in (1, 0):
        is_best &= values == tf.reduce_max(values, axis, keepdims=True)
    for axis in (1, 0):
        is_best &= tf.cumsum(tf.cast(is_best, tf.int32), axis) == 1
    return is_best
