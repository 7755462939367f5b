"""Finding a glossary's terms, at a cost that does not grow with their number."""

import itertools
from collections.abc import Mapping
from typing import Any

from keras_transformer_blocks.backend.text_ops import tensorflow_text, tf
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.ragged import row_of_each
from keras_transformer_blocks.text.strings import SPACE, StringMap, as_strings, isolate, stripped
from keras_transformer_blocks.translation.characters import BETWEEN_WORDS

_MOST_PARTS = 40  # of a term: its words, and the spaces and signs between them
_BEGINNING = " "  # in place of a translation, for the first parts of a longer term


def _in_one_form(parts: tf.Tensor) -> tf.Tensor:
    parts = tensorflow_text.normalize_utf8(parts, "NFC")
    parts = tf.strings.regex_replace(parts, f"[{SPACE}]+", " ")
    return tf.strings.regex_replace(parts, "’", "'")


class Glossary:
    """A term in lower case matches in any case. One with a capital matches only as it is."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        with tf.init_scope():
            parts = isolate(stripped(as_strings(list(terms))), BETWEEN_WORDS)
            rows = parts.with_values(_in_one_form(parts.values)).to_list()
        sizes = list(map(len, rows))
        if max(sizes) > _MOST_PARTS:
            term = list(terms)[sizes.index(max(sizes))]
            raise invalid("glossary", f"has a term of over {_MOST_PARTS // 2} words: {term!r:.60}.")
        entries = {key: _BEGINNING for row in rows for key in itertools.accumulate(row)}
        entries.update(zip(map(b"".join, rows), terms.values(), strict=True))
        with tf.init_scope():
            self._translations = StringMap(entries)

    def find(self, parts: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each part, the translation of a term that begins there, and where its term begins.

        The leftmost term wins, and then the longest. A part outside all terms gets -1.
        """
        plain, rows = _in_one_form(parts.values), row_of_each(parts)
        places = tf.range(tf.size(plain))
        limits = tf.cast(tf.gather(parts.row_limits(), rows), tf.int32)
        exact, exact_ends = self._longest(plain, limits)
        lower, lower_ends = self._longest(tf.strings.lower(plain, "utf-8"), limits)
        longest = tf.where(exact_ends >= lower_ends, exact, lower)
        ends = tf.maximum(exact_ends, lower_ends)

        starts = places[ends > 0]
        starts = starts[_leftmost(starts, tf.gather(ends, starts))]
        owners = tf.gather(tf.concat([[0], starts], 0), tf.searchsorted(starts, places, "right"))
        is_inside = (places >= tf.reduce_min(starts)) & (places < tf.gather(ends, owners))
        owners = tf.where(is_inside, owners, -1)
        return tf.where(owners == places, longest, ""), owners

    def _longest(self, parts: tf.Tensor, limits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each part, the translation of the longest term that begins there, and its end or 0.

        A run of parts grows only while it begins a term, so a long term costs no more memory.
        """

        def grown(size: Any, starts: Any, runs: Any, found: Any, ends: Any) -> tuple[Any, ...]:
            runs += tf.gather(parts, starts + size)
            values, own_ends = self._translations(runs), starts + size + 1
            is_term = (values != "") & (values != _BEGINNING)
            found = tf.tensor_scatter_nd_update(found, starts[is_term][:, None], values[is_term])
            ends = tf.tensor_scatter_nd_update(ends, starts[is_term][:, None], own_ends[is_term])
            goes_on = (values != "") & (own_ends < tf.gather(limits, starts))
            return size + 1, starts[goes_on], runs[goes_on], found, ends

        places, blank = tf.range(tf.size(parts)), tf.zeros_like(parts)
        start = (tf.constant(0), places, blank, blank, 0 * places)
        shapes = (tf.TensorShape([]), *[tf.TensorShape([None])] * 4)
        return tf.while_loop(lambda _, starts, *__: tf.size(starts) > 0, grown, start, shapes)[3:]


def _leftmost(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Which spans are met by taking the first, then the next that begins after it, and so on."""
    count = tf.size(starts)
    following = tf.concat([tf.searchsorted(starts, ends), [count]], axis=0)

    def doubled(reach: tf.Tensor, is_met: tf.Tensor, jumps: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_met = tf.tensor_scatter_nd_max(is_met, jumps[:, None], is_met)
        return 2 * reach, is_met, tf.gather(jumps, jumps)

    start = (tf.constant(1), tf.cast(tf.range(count + 1) == 0, tf.int32), following)
    return tf.while_loop(lambda reach, *_: reach < count, doubled, start)[1][:-1] > 0
