"""Making sure that a translation has each of its terms, and each stand-in once."""

from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts
from keras_transformer_blocks.text.strings import isolate, matches
from keras_transformer_blocks.translation.characters import PLACEHOLDER, STAND_IN
from keras_transformer_blocks.translation.compounds import with_term
from keras_transformer_blocks.translation.draft import (
    NEVER,
    Draft,
    best_span,
    for_each,
    is_word,
    over_spans,
    totals,
)
from keras_transformer_blocks.translation.marked import TERM, Parts

_LONGEST_ENDING = 3  # bytes
_SHORT = 4  # bytes, of a term that other words may begin like
_WITH_ENDING = 0.1  # the share that shows such a word to be the term
_IN_COMPOUND = 0.3  # the share that shows a longer word to hold the term, and not just its letters
_OF_OTHER = 0.2  # the share that shows a word to translate another one too
_LEAST_GAIN = -0.3  # of the words that a term replaces. Below that, it is added to them.


def with_words(draft: Draft, source: Parts, pieces: Draft, is_markup: bool) -> tuple[Any, ...]:
    """Also whether the model had left out a term, and whether one replaced more than its words."""
    places = tf.range(tf.size(source.kinds))

    def put(place: tf.Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
        draft, lacked, dropped = state
        is_term, word = source.kinds[place] == TERM, source.switched[place]
        is_own = places - tf.maximum(source.back, 0) == place
        start, end, spelled, is_found = _found(draft, word, is_own)

        def placed() -> tuple[tf.Tensor, ...]:
            least = tf.where(is_term, _LEAST_GAIN, 0.0)
            return _by_alignment(draft, word, is_own, places < place, least)

        start, end, words = tf.cond(is_found, lambda: (start, end, spelled[None]), placed)
        lacks = is_term & ~is_found
        drops = lacks & _stand_for_others(draft, start, end, source.read, is_own)
        compound = tf.strings.reduce_join(draft.words[start:end])
        compound, has_halves = with_term(compound, word, pieces, is_own)
        words = tf.where(drops & has_halves, compound, words)
        dropped |= drops & ~has_halves
        shares = tf.cast(is_own & (source.read != ""), tf.float32)
        draft = draft.spliced(start, end, words, shares / tf.reduce_sum(shares))
        return draft, lacked | lacks, dropped

    # Stand-ins first, so that no term replaces one.
    order = tf.concat([places[source.kinds == kind] for kind in (PLACEHOLDER, TERM)], axis=0)
    draft, *flags = for_each(order, put, (draft, tf.constant(False), tf.constant(False)))
    is_spare = matches(draft.words, STAND_IN) & ~draft.is_fixed & is_markup
    return draft._replace(words=tf.where(is_spare, "", draft.words)), *flags


def _stand_for_others(
    draft: Draft, start: tf.Tensor, end: tf.Tensor, read: tf.Tensor, is_own: tf.Tensor
) -> tf.Tensor:
    """Whether the words between two gaps are all that translates another word, as in a compound."""
    inside, total = (
        tf.reduce_sum(each, axis=0) for each in (draft.shares[start:end], draft.shares)
    )
    is_other = ~is_own & matches(read, r"\pL{4,}")
    return tf.reduce_any(is_other & (inside > _OF_OTHER) & (inside > total / 2))


def _found(draft: Draft, word: tf.Tensor, is_own: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The gaps around the likeliest place that has `word`, its text there, and whether any has."""
    text, sizes = tf.strings.reduce_join(draft.words), tf.strings.length(draft.words)
    size, ends = tf.strings.length(word), tf.cumsum(sizes)
    padded = tf.strings.reduce_join(_lowered(draft.words)) + " "
    offsets = tf.range(tf.strings.length(padded))
    is_there = tf.strings.substr(padded, offsets, 0 * offsets + size) == _lowered(word)
    firsts, lasts = (tf.searchsorted(ends, each, "right") for each in (offsets, offsets + size - 1))
    bounds = tf.concat([[0], ends, [tf.strings.length(padded)]], axis=0)
    heads, tails = (
        offsets - tf.gather(bounds, firsts),
        tf.gather(bounds, lasts + 1) - offsets - size,
    )

    shares = tf.gather(tf.concat([draft.share_of(is_own), [0.0]], axis=0), firsts)
    fixed = totals(tf.concat([draft.is_fixed, [True]], axis=0))
    is_there &= tf.gather(fixed, lasts + 1) == tf.gather(fixed, firsts)
    is_alone = (heads == 0) & (tails <= _LONGEST_ENDING)
    is_alone &= (tails == 0) | (size > _SHORT) | (shares > _WITH_ENDING)
    is_there &= is_alone | (shares > _IN_COMPOUND) & (size > _SHORT)
    best = tf.argmax(tf.where(is_there, shares, NEVER), output_type=tf.int32)

    def part(start: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        return tf.strings.substr(text, tf.minimum(start, tf.strings.length(text)), length)

    head = part(best - heads[best], heads[best])
    keeps_capital = (best == 0) & (word == _lowered(word))
    spelled = tf.where(keeps_capital, part(best, size), word) + part(best + size, tails[best])
    spelled = tf.where(head == "", spelled, head + "-" + spelled)
    return firsts[best], lasts[best] + 1, spelled, is_there[best]


def _lowered(texts: tf.Tensor) -> tf.Tensor:
    """Where that keeps the offsets."""
    lower = tf.strings.lower(texts, "utf-8")
    return tf.where(tf.strings.length(lower) == tf.strings.length(texts), lower, texts)


def _by_alignment(
    draft: Draft, word: tf.Tensor, is_own: tf.Tensor, is_earlier: tf.Tensor, least: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Two gaps, and what is to stand between them: `word` for the model's own, or beside it."""
    gains = draft.gains(is_own)
    gains = over_spans(tf.where(is_word(draft.words), gains, tf.minimum(gains, -0.01)))
    is_allowed = (over_spans(is_word(draft.words)) > 0) & (over_spans(draft.is_fixed) == 0)
    start, end = best_span(tf.where(is_allowed, gains, NEVER))
    replaces = is_allowed[start, end] & (gains[start, end] > least)

    gap = tf.argmax(draft.gains_of_gaps(is_earlier, False), output_type=tf.int32)
    around = tf.concat([[""], draft.words, [""]], axis=0)
    needs_space = ~matches(around[gap], r"[\s\p{Ps}]*"), is_word(around[gap + 1])
    added = tf.stack([" ", word, " "])[tf.stack([needs_space[0], True, needs_space[1]])]
    return tf.cond(replaces, lambda: (start, end, word[None]), lambda: (gap, gap, added))


def with_placeholders(words: tf.Tensor, source: Parts) -> tf.Tensor:
    """Each stand-in becomes what it stands for."""
    parts = isolate(words, STAND_IN)
    is_it = (parts.values[:, None] == source.read) & (source.kinds == PLACEHOLDER)
    own = tf.strings.reduce_join(tf.where(is_it, source.written, ""), axis=1)
    return as_texts(parts.with_values(tf.where(own == "", parts.values, own)))
