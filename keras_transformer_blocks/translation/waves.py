"""The order in which sentences with context are translated.

A sentence needs the translations before it, so a few long documents would give many small batches.
So each passage of a document starts at once, without its context. A sentence is translated again
when its context changes, which seldom changes the one after it. The result is that of going through
the document in order. A sentence that came out badly joins a later batch, for another attempt.
"""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.translation.batches import (
    Attempt,
    Translate,
    loop,
    rows_at,
    rows_where,
    shortest,
    with_rows,
)
from keras_transformer_blocks.translation.context import Previous
from keras_transformer_blocks.translation.results import Results

_SHORTEST_PASSAGE = 12  # sentences, for each one of context
_BATCHES_AT_ONCE = 6  # for which there are enough passages, so that lengths can be sorted
_MOST_GUESSES = 2  # for a sentence. After those it waits for all before it, which bounds the work.


class _Attempts(NamedTuple):
    """How far each sentence has come. It starts anew when its context changes."""

    results: Results  # of the best
    merit: tf.Tensor
    is_done: tf.Tensor
    is_alone: tf.Tensor
    is_switched: tf.Tensor


class _State(NamedTuple):
    attempts: _Attempts
    as_context: tf.Tensor  # each sentence's last finished translation, or ""
    times_done: tf.Tensor
    is_due: tf.Tensor  # All that are ready at one time go before any other.


class _Documents:
    """Which sentences wait for which."""

    def __init__(self, numbers: tf.Tensor, context: int, at_once: int) -> None:
        places = tf.range(tf.size(numbers))
        self._firsts = tf.searchsorted(numbers, numbers)
        earlier = places[:, None] + tf.range(-context, 0)
        self.has_earlier, self.earlier = earlier >= self._firsts[:, None], tf.maximum(earlier, 0)
        passage = tf.size(numbers) // (_BATCHES_AT_ONCE * at_once)
        passage = tf.maximum(passage, _SHORTEST_PASSAGE * context)
        self._begins_passage = (places - self._firsts) % passage == 0

    def in_context(self, flags: tf.Tensor) -> tf.Tensor:
        """Whether any sentence of each one's context has its flag."""
        return tf.reduce_any(self.has_earlier & tf.gather(flags, self.earlier), axis=1)

    def ready(self, state: _State) -> tf.Tensor:
        is_open = ~state.attempts.is_done
        open_before = tf.cumsum(tf.cast(is_open, tf.int32), exclusive=True)
        is_next = open_before == tf.gather(open_before, self._firsts)
        goes_on = ~self.in_context(is_open) & (state.times_done < _MOST_GUESSES)
        return is_open & (is_next | goes_on | (self._begins_passage & (state.times_done == 0)))


def in_waves(
    translate: Translate,
    start: Results,
    sources: tf.Tensor,
    documents: tf.Tensor,
    context: int,
    at_once: int,
) -> Results:
    """`documents` are rising numbers. An empty source keeps its `start`, and is no context."""
    wanted = tf.cast(tf.where(sources != "")[:, 0], tf.int32)
    sources, own_start, documents = rows_at(wanted, (sources, start, documents))
    sizes = tf.strings.length(sources)
    order = tf.argsort(sizes, stable=True)
    chains = _Documents(documents, context, at_once)
    never = tf.zeros_like(sources, tf.bool)
    untried = _Attempts(own_start, tf.fill(tf.shape(sources), float("-inf")), never, never, never)

    def wave(state: _State) -> list[_State]:
        is_ready = chains.ready(state)
        is_due = state.is_due & is_ready
        is_due = tf.where(tf.reduce_any(is_due), is_due, is_ready)
        batch = shortest(order, sizes, is_due, at_once)

        old = rows_at(batch, state.attempts)
        is_used = tf.gather(chains.has_earlier, batch) & ~old.is_alone[:, None]
        sides = rows_at(tf.gather(chains.earlier, batch), (sources, state.as_context))
        previous = Previous(*(tf.where(is_used, each, "") for each in sides))
        new = _after(old, translate(tf.gather(wanted, batch), previous, old.is_switched))
        attempts = with_rows(batch, state.attempts, new)
        is_due = with_rows(batch, is_due, tf.zeros_like(batch, tf.bool))

        has_ended = attempts.is_done & ~state.attempts.is_done
        as_context = tf.where(has_ended, attempts.results.plain, state.as_context)
        is_outdated = chains.in_context(as_context != state.as_context)
        times_done = state.times_done + tf.cast(has_ended, tf.int32)
        return [_State(rows_where(is_outdated, untried, attempts), as_context, times_done, is_due)]

    def has_open(state: _State) -> tf.Tensor:
        return ~tf.reduce_all(state.attempts.is_done)

    state = _State(untried, tf.zeros_like(sources), tf.zeros_like(sizes), never)
    (state,) = loop(has_open, wave, [state])
    return with_rows(wanted, start, state.attempts.results)


def _after(old: _Attempts, attempt: Attempt) -> _Attempts:
    results, merit = rows_where(attempt.merit > old.merit, tuple(attempt[:2]), tuple(old[:2]))
    goes_alone = attempt.strayed & ~old.is_alone
    switches = attempt.lacked & ~old.is_switched & ~goes_alone
    is_done = ~(goes_alone | switches)
    return _Attempts(results, merit, is_done, old.is_alone | goes_alone, old.is_switched | switches)
