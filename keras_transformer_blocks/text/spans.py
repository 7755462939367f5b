"""From a tag for each word to spans of the text as it was given."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import counted_in_rows, row_of_each
from keras_transformer_blocks.text.strings import SPACE, as_strings, isolate, matches, repair_utf8
from keras_transformer_blocks.text.tags import OUTSIDE, are_untyped, meaning_of

# As BERT has it, each punctuation mark and each ideograph is a word. Here an emoji is too.
_APART = rf"[{SPACE}]+|[[:punct:]\pP\p{{Han}}\p{{So}}\x{{200B}}\x{{FEFF}}]"
_INVISIBLE = rf"[{SPACE}\p{{Cc}}\p{{Cf}}]+"


class Words(NamedTuple):
    texts: tf.RaggedTensor
    starts: tf.RaggedTensor  # in characters


def words_in(texts: tf.Tensor) -> Words:
    """`texts` are valid UTF-8."""
    parts = isolate(texts, _APART)
    is_word = parts.with_values(~matches(parts.values, _INVISIBLE))
    return Words(*(tf.ragged.boolean_mask(each, is_word) for each in (parts, starts_of(parts))))


def starts_of(parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """For each part of a text, the characters before it."""
    return parts.with_values(counted_in_rows(parts, _characters(parts.values)))


def _characters(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, "UTF8_CHAR")


def spans_of(
    words: Words, probabilities: tf.Tensor, tags: Sequence[str]
) -> dict[str, tf.RaggedTensor]:
    """`probabilities` are (words, tags). A span's score is the mean of its words' best."""
    meanings = [meaning_of(tag, are_untyped(set(tags))) for tag in tags]
    best, rows = tf.argmax(probabilities, axis=1), row_of_each(words.texts)
    names, goes_on, stays_open = zip(*meanings, strict=True)
    kinds = tf.gather(repair_utf8(as_strings(names)), best)
    is_inside = tf.gather([tag != OUTSIDE for tag in tags], best)

    def before(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, tf.maximum(tf.range(tf.size(values)) - 1, 0))

    follows = (tf.range(tf.size(rows)) > 0) & (before(rows) == rows) & (before(kinds) == kinds)
    begins = ~(follows & tf.gather(goes_on, best) & before(tf.gather(stays_open, best)))
    spans = tf.cumsum(tf.cast(begins, tf.int32)) - 1
    ends = words.starts.values + _characters(words.texts.values)
    found = {
        "starts": words.starts.values[begins],
        "ends": tf.math.segment_max(ends, spans),
        "labels": kinds[begins],
        "scores": tf.math.segment_mean(tf.reduce_max(probabilities, axis=1), spans),
    }
    is_entity, count = is_inside[begins], words.texts.nrows()
    own_rows = rows[begins][is_entity]
    return {
        name: tf.RaggedTensor.from_value_rowids(values[is_entity], own_rows, count, validate=False)
        for name, values in found.items()
    }
