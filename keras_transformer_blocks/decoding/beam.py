"""Beam search, with live and finished hypotheses kept apart."""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import (
    IMPOSSIBLE,
    Hypotheses,
    State,
    Step,
    gather,
    keep_rows,
    loop,
    penalized,
)


class _Beams(NamedTuple):
    """Hypotheses that may still grow. Every field starts with the axes (rows, beams)."""

    ids: tf.Tensor
    log_probabilities: tf.Tensor
    last_tokens: tf.Tensor
    parents: tf.Tensor  # where each one's past lies in `State.per_beam`


def beam_search(step: Step, state: State, request: Request, beams: int, n_best: int) -> Hypotheses:
    """Find each row's `n_best` outputs within its limit, best first.

    A row leaves the batch when no live beam can overtake its `n_best` finished ones, or when
    `beams` finished ones all beat the best live one as it stands. Without that second rule, a
    repetition loop that is cheap per token would run to the limit and win.
    """
    limits, special, length_penalty = request.limits, request.special, request.length_penalty

    def extend(rows: tf.Tensor, live: _Beams, state: State, best: Hypotheses) -> tuple[Any, ...]:
        state = state._replace(per_beam=gather(state.per_beam, tf.reshape(live.parents, [-1])))
        logits, state = step(tf.reshape(live.last_tokens, [-1]), state)
        ids = tf.reshape(live.ids, [tf.shape(logits)[0], tf.shape(live.ids)[2]])
        own_rows = tf.repeat(rows, tf.shape(live.ids)[1])
        # Each beam has one ending, so twice as many candidates always leave enough live ones.
        log_probabilities, tokens = request.candidates(logits, own_rows, ids, 2 * beams)
        candidates = _best_extensions(live, log_probabilities, tokens, beams)
        row_limits = tf.gather(limits, rows)
        at_limit = tf.shape(candidates.ids)[2] >= row_limits

        leading = _Beams(*(field[:, :beams] for field in candidates))
        closed = _close(leading, at_limit, special.end, length_penalty)
        best = _merge(best, rows, closed, special.padding, beams)

        going_on = tf.where(
            candidates.last_tokens == special.end, IMPOSSIBLE, candidates.log_probabilities
        )
        live = _top(candidates._replace(log_probabilities=going_on), going_on, beams)
        leader, finished = live.log_probabilities[:, 0], tf.gather(best.ranking_scores, rows)
        # Log-probabilities only fall, and the penalty is mildest at the limit.
        can_overtake = penalized(leader, row_limits, length_penalty) > finished[:, n_best - 1]
        keeps_up = penalized(leader, tf.shape(live.ids)[2], length_penalty) > finished[:, -1]
        if request.early_stopping:
            keeps_up &= finished[:, -1] == IMPOSSIBLE
        unfinished = ~at_limit & can_overtake & keeps_up
        rows, live, per_row = keep_rows((rows, live, state.per_row), unfinished)
        return rows, live, state._replace(per_row=per_row), best

    batch = tf.shape(limits)[0]
    start = (
        tf.range(batch),
        _first_beam(request.prompts[:, -1]),
        state,
        _no_results(batch, beams),
    )
    *_, best = loop(lambda rows, *_: tf.size(rows) > 0, extend, start)
    best = Hypotheses(*(field[:, :n_best] for field in best))
    return best._replace(ids=best.ids[:, :, : tf.maximum(tf.reduce_max(best.lengths), 0)])


def _first_beam(tokens: tf.Tensor) -> _Beams:
    """One a row, because they would all start alike."""
    batch = tf.shape(tokens)[0]
    return _Beams(
        ids=tf.zeros([batch, 1, 0], tf.int32),
        log_probabilities=tf.zeros([batch, 1]),
        last_tokens=tokens[:, None],
        parents=tf.range(batch)[:, None],
    )


def _no_results(batch: tf.Tensor, count: int) -> Hypotheses:
    return Hypotheses(
        ids=tf.zeros([batch, count, 0], tf.int32),
        lengths=tf.zeros([batch, count], tf.int32),
        ranking_scores=tf.fill([batch, count], IMPOSSIBLE),
        log_probabilities=tf.fill([batch, count], IMPOSSIBLE),
        truncated=tf.zeros([batch, count], tf.bool),
    )


def _best_extensions(
    live: _Beams, log_probabilities: tf.Tensor, tokens: tf.Tensor, beams: int
) -> _Beams:
    rows, width = tf.unstack(tf.shape(live.last_tokens))
    totals = tf.reshape(log_probabilities + tf.reshape(live.log_probabilities, [-1, 1]), [rows, -1])
    # One beam has too few continuations in a tiny vocabulary.
    padded = tf.pad(totals, [[0, 0], [0, 2 * beams]], constant_values=IMPOSSIBLE)
    best, choices = tf.math.top_k(padded, 2 * beams)
    choices = tf.minimum(choices, tf.shape(totals)[1] - 1)
    beam = choices // tf.shape(tokens)[1]
    tokens = tf.gather(tf.reshape(tokens, [rows, -1]), choices, batch_dims=1)
    ids = tf.concat([tf.gather(live.ids, beam, batch_dims=1), tokens[:, :, None]], axis=2)
    return _Beams(ids, best, tokens, parents=beam + width * tf.range(rows)[:, None])


def _close(
    candidates: _Beams, at_limit: tf.Tensor, end_id: int, length_penalty: float
) -> Hypotheses:
    """The candidates as results. Those that have neither ended nor met the limit score -inf."""
    ended = candidates.last_tokens == end_id
    totals = tf.where(ended | at_limit[:, None], candidates.log_probabilities, IMPOSSIBLE)
    lengths = tf.fill(tf.shape(totals), tf.shape(candidates.ids)[2])
    scores = penalized(totals, lengths, length_penalty)
    return Hypotheses(candidates.ids, lengths, scores, totals, truncated=~ended)


def _merge(
    best: Hypotheses, rows: tf.Tensor, new: Hypotheses, padding_id: int, count: int
) -> Hypotheses:
    """Update the results of the whole batch with new ones, a token longer, for some rows."""
    ids = tf.pad(best.ids, [[0, 0], [0, 0], [0, 1]], constant_values=padding_id)
    best = best._replace(ids=ids)

    def merged() -> Hypotheses:
        both = tf.nest.map_structure(lambda *parts: tf.concat(parts, 1), gather(best, rows), new)
        return tf.nest.map_structure(
            lambda whole, part: tf.tensor_scatter_nd_update(whole, rows[:, None], part),
            best,
            _top(both, both.ranking_scores, count),
        )

    return tf.cond(tf.reduce_all(new.ranking_scores == IMPOSSIBLE), lambda: best, merged)


def _top(nest: Any, scores: tf.Tensor, count: int) -> Any:
    order = tf.math.top_k(scores, count).indices
    return tf.nest.map_structure(lambda field: tf.gather(field, order, batch_dims=1), nest)
