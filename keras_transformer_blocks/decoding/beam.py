"""Beam search, with live and finished hypotheses kept apart. One beam is greedy search."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import drop, gather, gather_by_row, loop
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.decoding.candidates import Candidates
from keras_transformer_blocks.decoding.request import NO_TOKEN, Request, is_among
from keras_transformer_blocks.decoding.state import State, Step, Stepper
from keras_transformer_blocks.decoding.top_k import IMPOSSIBLE, plain_top_k


class _Beams(NamedTuple):
    """Hypotheses that may still grow. Every field starts with the axes (rows, beams)."""

    ids: Tensor
    log_probabilities: Tensor
    last_tokens: Tensor


class Finished(NamedTuple):
    """Every field starts with the axes (batch, beams), best first. NO_TOKEN pads the `ids`."""

    ids: Tensor
    lengths: Tensor
    ranking_scores: Tensor
    log_probabilities: Tensor


class _Search(NamedTuple):
    length: Tensor
    rows: Tensor  # of the batch, those that are still searched
    live: _Beams
    state: State
    best: Finished


def beam_search(step: Step, state: Any, request: Request) -> Finished:
    """Find each row's best outputs within its limit. NaN logits end a row, with a NaN score.

    A row leaves the batch when no live beam can overtake its `n_best` finished ones, or when
    `beams` finished ones all beat the best live one as it stands. Without that second rule, a
    repetition loop that is cheap per token would run to the limit and win.
    """
    options, beams = request.options, request.beams
    enough = request.enough_candidates
    stepper, candidates_of = Stepper(step, state, beams, request.most_steps), Candidates(request)

    def penalized(log_probabilities: Tensor, length: Tensor) -> Tensor:
        return log_probabilities / ops.cast(length, "float32") ** options["length_penalty"]

    def extend(search: _Search) -> _Search:
        length, rows, live, state, best = search
        logits, state = stepper(ops.reshape(live.last_tokens, (-1,)), state)
        count, width, room = ops.shape(live.ids)
        own_rows = ops.reshape(ops.broadcast_to(rows[:, None], (count, width)), (-1,))
        next_tokens = candidates_of(
            logits, own_rows, ops.reshape(live.ids, (count * width, room)), length
        )
        candidates, parents, failed = _best_extensions(live, *next_tokens, length, enough)
        length, limits = length + 1, gather(options["max_new_tokens"], rows)

        ended, at_limit = is_among(candidates.last_tokens, request.end_ids), length >= limits
        closes = (ended | at_limit[:, None]) & (ops.arange(enough, dtype="int32") < beams)
        totals = ops.where(closes, candidates.log_probabilities, IMPOSSIBLE)
        lengths = ops.zeros_like(parents) + length
        closed = Finished(candidates.ids, lengths, penalized(totals, length), totals)
        best = _merge(best, rows, closed, failed, beams, length)

        going_on, order = plain_top_k(
            ops.where(ended, IMPOSSIBLE, candidates.log_probabilities), beams
        )
        ids, tokens, parents = gather_by_row(
            (candidates.ids, candidates.last_tokens, parents), order
        )
        leader, finished = going_on[:, 0], gather(best.ranking_scores, rows)
        # Log-probabilities only fall, and the penalty is mildest at the limit.
        can_overtake = penalized(leader, limits) > gather(finished, options["n_best"] - 1, axis=1)
        worst = finished[:, -1]
        is_content = options["early_stopping"] & (worst > IMPOSSIBLE)
        keeps_up = (penalized(leader, length) > worst) & ~is_content
        unfinished = ~(at_limit | failed) & can_overtake & keeps_up

        live = _Beams(ids, ops.where(unfinished[:, None], going_on, IMPOSSIBLE), tokens)
        rows, live, parents, per_row = drop((rows, live, parents, state.per_row), unfinished)
        return _Search(length, rows, live, _of_parents(state, per_row, parents), best)

    start = _start(stepper.start, request)
    return loop(_has_live_beams, extend, start, steady=start.state.own).best


def _has_live_beams(search: _Search) -> Tensor:
    return ops.any(search.live.log_probabilities > IMPOSSIBLE)


def _of_parents(state: State, per_row: list[Tensor], parents: Tensor) -> State:
    return State(per_row, *gather((state.per_beam, state.own), ops.reshape(parents, (-1,))))


def _start(state: State, request: Request) -> _Search:
    """A row's beams would all start alike, so only its first is live."""
    batch, beams = ops.shape(request.prompts)[0], request.beams
    rows, is_first = ops.arange(batch, dtype="int32"), ops.arange(beams, dtype="int32") < 1
    zeros = ops.zeros((batch, beams), "int32")
    ids = ops.full((batch, beams, storage.reserve(0, request.most_steps)), NO_TOKEN, "int32")
    nothing = ops.full((batch, beams), IMPOSSIBLE, "float32")
    live = _Beams(ids, ops.where(is_first, 0.0, nothing), zeros + request.prompts[:, -1:])
    live, parents = drop((live, zeros + rows[:, None]), is_first, axis=1)
    best = Finished(ids, zeros, nothing, nothing)
    state = _of_parents(state, state.per_row, parents)
    return _Search(ops.zeros((), "int32"), rows, live, state, best)


def _best_extensions(
    live: _Beams, log_probabilities: Tensor, tokens: Tensor, length: Tensor, count: Tensor | int
) -> tuple[_Beams, Tensor, Tensor]:
    """Each row's best `count`, their parents' places in the state, and the rows with a NaN."""
    (rows, width), each = ops.shape(live.last_tokens), ops.shape(tokens)[1]
    so_far = ops.reshape(live.log_probabilities, (-1, 1))
    totals = ops.where(so_far > IMPOSSIBLE, so_far + log_probabilities, IMPOSSIBLE)
    totals = ops.reshape(totals, (rows, width * each))
    failed = ops.any(ops.isnan(totals), axis=1)
    # One beam has too few continuations in a tiny vocabulary.
    padding = ops.full((rows, count), IMPOSSIBLE, "float32")
    totals = ops.concatenate([ops.where(failed[:, None], IMPOSSIBLE, totals), padding], axis=1)
    best, choices = plain_top_k(totals, count)
    choices = ops.minimum(choices, width * each - 1)
    beam, tokens = (
        choices // each,
        gather_by_row(ops.reshape(tokens, (rows, width * each)), choices),
    )
    ids = storage.append(gather_by_row(live.ids, beam), length, tokens)
    parents = beam + width * ops.arange(rows, dtype="int32")[:, None]
    return _Beams(ids, best, tokens), parents, failed


def _merge(
    best: Finished, rows: Tensor, new: Finished, failed: Tensor, beams: Tensor | int, length: Tensor
) -> Finished:
    """Update the results of the whole batch with new ones, of this `length`, for some rows."""
    longer = storage.append(best.ids, length - 1, ops.zeros_like(best.lengths) + NO_TOKEN)
    best = best._replace(ids=longer)

    def merged() -> Finished:
        both = Finished(
            *(ops.concatenate(parts, 1) for parts in zip(gather(best, rows), new, strict=True))
        )
        top = gather_by_row(both, plain_top_k(both.ranking_scores, beams)[1])
        marked = ops.where(failed[:, None], float("nan"), top.log_probabilities)
        return keras.tree.map_structure(
            lambda whole, part: ops.scatter_update(whole, rows[:, None], part),
            best,
            top._replace(log_probabilities=marked),
        )

    has_news = ops.any(new.ranking_scores > IMPOSSIBLE) | ops.any(failed)
    return ops.cond(has_news, merged, lambda: best)
