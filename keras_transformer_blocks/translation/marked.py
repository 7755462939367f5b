"""Sentences as lists of words and marks: what a model reads of each, and what must come out."""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import counted_in_rows, neighbours, sums
from keras_transformer_blocks.text.strings import SPACE, isolate, matches
from keras_transformer_blocks.translation import entities
from keras_transformer_blocks.translation.characters import BETWEEN_WORDS, PLACEHOLDER, POINT
from keras_transformer_blocks.translation.markup import Marks, marks_at
from keras_transformer_blocks.translation.terms import Glossary

TERM = "term"  # a kind, as the signs of marks are


class Parts(NamedTuple):
    """Words, spaces, punctuation and marks. Each field has a value for each."""

    kinds: tf.Tensor  # empty for plain text, and for all but the first part of a term
    read: tf.Tensor  # by the model. A tag is nothing, and a placeholder has a stand-in.
    switched: tf.Tensor  # the same, but with each term in the target's language
    written: tf.Tensor  # a mark as it was given, or a term's translation
    partners: tf.Tensor  # of a tag, how many marks later its partner comes, or earlier if negative
    back: tf.Tensor  # in a term, how many parts earlier it begins; outside one, -1


def as_parts(
    sentences: tf.Tensor, marks: tuple[tf.Tensor, Marks] | None, glossary: Glossary | None
) -> tuple[tf.RaggedTensor, Parts]:
    """Rows that show each sentence's parts, and those. `marks` has each one's first, and all."""
    rows = isolate(sentences if marks is None else entities.decoded(sentences), BETWEEN_WORDS)
    blank, zeros = tf.zeros_like(rows.values), tf.zeros_like(rows.values, tf.int32)
    parts = Parts(blank, rows.values, rows.values, blank, zeros, zeros - 1)
    if marks is not None:
        parts = _with_marks(rows, parts, *marks)
    return rows, parts if glossary is None else _with_terms(rows, parts, glossary)


def _with_marks(rows: tf.RaggedTensor, parts: Parts, firsts: tf.Tensor, marks: Marks) -> Parts:
    numbers, own = marks_at(rows, firsts, marks)
    is_placeholder = own.kinds == PLACEHOLDER
    stand_ins = "X" + tf.strings.as_string(counted_in_rows(rows, is_placeholder) + 1) + "X"
    read = tf.where(is_placeholder, stand_ins, tf.where(numbers >= 0, "", rows.values))

    # A point that stands apart takes the space before it along, which leaves one between the words.
    is_apart = (own.kinds == POINT) & matches(neighbours(rows, -1), f"[{SPACE}]+")
    is_apart &= matches(neighbours(rows, 1), f"[{SPACE}]+|[.,;:!?)]")
    written = tf.where(is_apart, neighbours(rows, -1) + own.texts, own.texts)
    read = tf.where(tf.concat([is_apart, [False]], axis=0)[1:], "", read)
    return Parts(own.kinds, read, read, written, own.partners - numbers, parts.back)


def _with_terms(rows: tf.RaggedTensor, parts: Parts, glossary: Glossary) -> Parts:
    """A term may have tags inside it."""
    is_text = parts.read != ""
    places = tf.cast(tf.where(is_text), tf.int32)
    text = tf.RaggedTensor.from_row_lengths(parts.read[is_text], sums(is_text, rows))
    translations, owners = glossary.find(text)
    back = places[:, 0] - tf.gather(places[:, 0], tf.maximum(owners, 0))
    back = tf.tensor_scatter_nd_update(parts.back, places, tf.where(owners >= 0, back, -1))
    translations = tf.tensor_scatter_nd_update(tf.zeros_like(parts.read), places, translations)
    is_free = parts.kinds == ""  # a stand-in stays one
    begins = (translations != "") & is_free
    return parts._replace(
        kinds=tf.where(begins, TERM, parts.kinds),
        switched=tf.where((back >= 0) & is_free, translations, parts.read),
        written=tf.where(begins, translations, parts.written),
        back=back,
    )
