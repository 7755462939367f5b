"""Copying placeholders, addresses and code in plain text, through a short code for each.

Unlike markup, this needs no pass for the model's attention, which would slow every export's start.
"""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts, counted_in_rows, row_of_each
from keras_transformer_blocks.text.strings import isolate, matches, stripped, without
from keras_transformer_blocks.translation.characters import SIGNS, STAND_IN, SURE_STOPS
from keras_transformer_blocks.translation.markup import COPIED

_LINK = rf"\[[^\[\]]*\]\({STAND_IN}\)"


def _stand_ins(indices: tf.Tensor) -> tf.Tensor:
    return "X" + tf.strings.as_string(indices + 1) + "X"


def with_stand_ins(sentences: tf.Tensor) -> tf.Tensor:
    """Replace each sign."""
    parts = isolate(sentences, f"[{SIGNS}]")
    is_sign = matches(parts.values, f"[{SIGNS}]")
    read = tf.where(is_sign, _stand_ins(counted_in_rows(parts, is_sign)), parts.values)
    return as_texts(parts.with_values(read))


def put_back(
    texts: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, marks: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each text with its `counts` of `marks` once each, and whether it lacked a stand-in.

    `firsts` has the index of each text's first mark. Marks without a stand-in go to its end.
    """
    parts, indices = isolate(texts, STAND_IN), tf.range(tf.reduce_max(counts))
    rows, places = row_of_each(parts), tf.range(tf.size(parts.values))[:, None]
    exists = indices < counts[:, None]
    own = tf.gather(tf.concat([[""], marks], 0), tf.where(exists, firsts[:, None] + indices + 1, 0))

    found = tf.where(parts.values[:, None] == _stand_ins(indices), places, tf.int32.max)
    found = tf.math.unsorted_segment_min(found, rows, parts.nrows())
    written = tf.where(tf.gather(found, rows) == places, tf.gather(own, rows), "")
    written = tf.strings.reduce_join(written, axis=1)
    is_stand_in = matches(parts.values, STAND_IN)
    texts = as_texts(parts.with_values(tf.where(is_stand_in, written, parts.values)))

    lacking = tf.where(exists & (found == tf.int32.max), " " + own, "")
    lacking = tf.strings.reduce_join(lacking, axis=1)
    words = without(texts, f"[.!?…:{SURE_STOPS}]+$")
    stops = tf.strings.substr(texts, tf.strings.length(words), tf.strings.length(texts))
    return tf.where(lacking == "", texts, stripped(words + lacking + stops)), lacking != ""


def with_links_closed(texts: tf.Tensor, sources: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(sentences, candidates) with their links mended, and whether the best lost one."""
    closed = tf.strings.regex_replace(texts, rf" *\] *\(? *({STAND_IN})(?: *\))?", r"](\1)")
    texts = tf.where(_count_links(sources)[:, None] > 0, closed, texts)
    return texts, _count_links(texts[:, 0]) < _count_links(sources)


def _count_links(texts: tf.Tensor) -> tf.Tensor:
    longer = tf.strings.regex_replace(texts, _LINK, r"\0.")
    return tf.strings.length(longer) - tf.strings.length(texts)


def copied_parts(texts: tf.Tensor) -> tf.Tensor:
    """All that each text has to be copied, in one string."""
    parts = isolate(texts, COPIED)
    return as_texts(parts.with_values(tf.where(matches(parts.values, COPIED), parts.values, "")))
