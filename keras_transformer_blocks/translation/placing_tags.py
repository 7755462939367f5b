"""Putting a sentence's tags around the matching words of its translation, nested as they were."""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import matches
from keras_transformer_blocks.translation.characters import CLOSES, OPENS, POINT, SIGNS
from keras_transformer_blocks.translation.draft import (
    NEVER,
    Draft,
    best_span,
    for_each,
    is_space,
    over_spans,
    totals,
)
from keras_transformer_blocks.translation.marked import Parts

_ROOT, _NOBODY = -1, -2  # as the element that a gap lies in
_NOT_EMPTY = 1000.0  # the gain of enclosing anything, for an element that did in the source


class _Elements(NamedTuple):
    """Pairs of tags, and points. Each comes after the one around it."""

    starts: tf.Tensor  # among the source's parts; -1 if it opened before this sentence
    ends: tf.Tensor  # the number of parts if it closes after it; a point's is its start
    parents: tf.Tensor


def with_tags(draft: Draft, source: Parts) -> tf.Tensor:
    """The text. An element may only take gaps that lie in its parent, so nothing can overlap."""
    elements, count = _elements(source), tf.size(source.kinds)
    places, texts = tf.range(count), tf.concat([[""], source.written, [""]], axis=0)
    is_read = ~is_space(source.read) & (source.read != "")
    nothing = tf.zeros([count])

    def put(index: tf.Tensor, state: tuple[Draft, tf.Tensor]) -> tuple[Draft, tf.Tensor]:
        (draft, owners), (start, end, parent) = state, (each[index] for each in elements)
        is_inside, gaps = (start < places) & (places < end), tf.range(tf.size(owners))

        is_aligned = tf.reduce_sum(draft.shares, axis=1) > 0
        around = over_spans(draft.gains(is_inside))
        around += tf.where(over_spans(is_aligned) > 0, _NOT_EMPTY, 0.0)
        earlier = tf.strings.reduce_join(source.read[: tf.maximum(start, 0)])
        at_gap = draft.gains_of_gaps(places < start, matches(earlier, r".*\s"))
        between = tf.where(gaps[:, None] == gaps, at_gap, -_NOT_EMPTY)
        gains = tf.where(tf.reduce_any(is_inside & is_read), around, between)

        is_free = owners == parent
        blocked = totals(~is_free)
        is_allowed = (blocked[1:] == blocked[:-1, None]) & (gaps[:, None] <= gaps)
        is_allowed &= (start >= 0) | (gaps[:, None] == gaps[is_free][0])
        is_allowed &= (end < count) | (gaps == gaps[is_free][-1])
        first, last = best_span(tf.where(is_allowed, gains, NEVER))

        draft = draft.spliced(last, last, [tf.where(end > start, texts[end + 1], "")], nothing)
        draft = draft.spliced(first, first, [texts[start + 1]], nothing)
        before, after = (
            tf.where(is_here, parent, _NOBODY) for is_here in (start >= 0, end < count)
        )
        inside = tf.fill([last - first + 1], index)
        return draft, tf.concat([owners[:first], [before], inside, [after], owners[last + 1 :]], 0)

    # Points last, so that they are in no element's way.
    order = tf.argsort(tf.cast(elements.starts == elements.ends, tf.int32), stable=True)
    draft, _ = for_each(order, put, (draft, tf.fill([tf.size(draft.words) + 1], _ROOT)))
    return tf.strings.reduce_join(draft.words)


def _elements(source: Parts) -> _Elements:
    count = tf.size(source.kinds)
    places = tf.range(count)[matches(source.kinds, f"[{SIGNS}]")]
    kinds, numbers = tf.gather(source.kinds, places), tf.range(tf.size(places))
    others = tf.clip_by_value(numbers + tf.gather(source.partners, places), -1, tf.size(places))
    others = tf.gather(tf.concat([[-1], places, [count]], axis=0), others + 1)

    closes_only = (kinds == CLOSES) & (others < 0)
    begins = (kinds == OPENS) | (kinds == POINT)
    early_ends = places[closes_only][::-1]
    starts = tf.concat([0 * early_ends - 1, places[begins]], axis=0)
    ends = tf.concat([early_ends, tf.where(kinds == OPENS, others, places)[begins]], axis=0)
    indices = tf.range(tf.size(starts))
    is_around = (indices < indices[:, None]) & (ends >= ends[:, None])
    parents = tf.reduce_max(tf.where(is_around, indices, _ROOT), axis=1)
    return _Elements(starts, ends, parents)
