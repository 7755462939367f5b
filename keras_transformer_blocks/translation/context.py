"""A sentence after those before it, as `windows` has them in training."""

from typing import Any, NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.framing import truncate_text, with_ids_around
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import matches, stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation.windows import JOINT, JOINT_TOKENS


class Previous(NamedTuple):
    """(rows, count) strings, the latest last. A pair with an empty side is none."""

    sources: tf.Tensor
    targets: tf.Tensor


def joined(
    previous: Previous, tokenizers: tuple[Tokenizer, Tokenizer], rooms: tuple[Any, Any]
) -> tuple[tf.Tensor, tf.Tensor]:
    """What goes before each source and each target: the latest pairs that fit in so many tokens."""
    sides = [stripped(each) for each in previous]
    is_used = (sides[0] != "") & (sides[1] != "")
    exists = is_used
    for texts, tokenizer, left in zip(sides, tokenizers, rooms, strict=True):
        room = tf.maximum(left, 0)
        flat, is_part = truncate_text(tokenizer, tf.reshape(texts, [-1]), tf.reduce_max(room))
        sizes = lengths_of(tokenizer.tokenize(flat)) + JOINT_TOKENS
        sizes = tf.reshape(tf.where(is_part, tf.reduce_max(room) + 1, sizes), tf.shape(texts))
        is_used &= tf.cumsum(tf.where(exists, sizes, 0), axis=1, reverse=True) <= room[:, None]
    first, second = (tf.where(is_used, texts + JOINT, "") for texts in sides)
    return tf.strings.reduce_join(first, axis=1), tf.strings.reduce_join(second, axis=1)


def as_clause(before: tf.Tensor) -> tf.Tensor:
    """A model that learned from single sentences would end after one. A semicolon leads it on."""
    return tf.strings.regex_replace(before, f"{JOINT}$", "; ")


def as_sentences(clauses: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """Each of (rows, candidates) gets its capital, unless its source begins without one."""
    pattern = r"(?s)^([^\pL\pN]*)(\pL?)(.*)"
    lead, first, rest = (tf.strings.regex_replace(clauses, pattern, f"\\{n}") for n in "123")
    stays = matches(sources, r"[^\pL\pN]*\p{Ll}.*")[:, None] | matches(rest, r"\p{Lu}.*")  # iPhone
    return tf.where(stays, clauses, lead + tf.strings.upper(first, "utf-8") + rest)


def written_ids(
    tokenizer: Tokenizer, before: tf.Tensor, opening: tuple[int, ...]
) -> tf.RaggedTensor:
    """The joint's last space belongs to the next word, which the model is to write."""
    texts = tf.strings.regex_replace(before, " $", "")
    return with_ids_around(tokenizer.tokenize(texts), opening, ())
