"""What shapes the choice of the next token. Every option has one value for each row."""

from collections.abc import Iterable, Mapping

from keras import ops

from keras_transformer_blocks.backend import hashing
from keras_transformer_blocks.backend.devices import for_device
from keras_transformer_blocks.backend.loops import gather, gather_by_row, loop
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.decoding.request import NO_TOKEN, is_among
from keras_transformer_blocks.decoding.top_k import IMPOSSIBLE, plain_top_k


def penalize_repetition(logits: Tensor, history: Tensor, penalty: Tensor) -> Tensor:
    """Move the logit of each token in `history` down by a factor (Keskar et al. 2019)."""
    seen = _mark(history, ops.not_equal(history, NO_TOKEN), logits)
    lowered = ops.where(logits > 0, logits / penalty[:, None], logits * penalty[:, None])
    return ops.where(seen, lowered, logits)


def block_ngrams(
    log_probabilities: Tensor, history: Tensor, length: Tensor, size: Tensor, end_ids: Iterable[int]
) -> Tensor:
    """Rule out each token that would complete `size` tokens in a row for a second time.

    The next token follows the first `length` columns of `history`.
    """
    columns, size = ops.arange(ops.shape(history)[1], dtype="int32"), size[:, None]

    def look_back(found: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Keep the tokens that had, so far `back`, what the next one has there."""
        back, repeats = found
        before = gather(history, ops.maximum(columns - back, 0), axis=1)
        last = gather(history, ops.maximum(length - back, 0)[None], axis=1)
        agrees = ops.equal(before, last) & ops.not_equal(before, NO_TOKEN) & (columns >= back)
        return back + 1, repeats & (agrees | (back >= size))

    tokens = (size > 0) & ~is_among(history, (NO_TOKEN, *end_ids))
    longest = ops.max(size)
    _, repeats = loop(lambda found: found[0] < longest, look_back, (ops.ones((), "int32"), tokens))
    return ops.where(_mark(history, repeats, log_probabilities), IMPOSSIBLE, log_probabilities)


def _mark(tokens: Tensor, chosen: Tensor, like: Tensor) -> Tensor:
    """(rows, vocabulary), True at each row's chosen tokens."""
    rows, size = ops.shape(like)
    # A start id may lie outside the ids that can be written.
    counts = ops.reshape(ops.cast(chosen & (tokens < size), "float32"), (-1,))
    places = ops.clip(tokens, 0, size - 1) + size * ops.arange(rows, dtype="int32")[:, None]
    marks = ops.scatter(ops.reshape(places, (-1, 1)), counts, (rows * size,))
    return ops.reshape(marks, (rows, size)) > 0


def sample(log_probabilities: Tensor, options: Mapping[str, Tensor], step: Tensor) -> Tensor:
    """One token a row, by `temperature`, then `top_k`, then `top_p`. Temperature 0 is greedy.

    It is the maximum after Gumbel noise, which is a hash of the row's seed, the step and the token.
    The rounding of another batch then matters only at a tie of those sums.
    """
    temperature, top_k, top_p = (options[n][:, None] for n in ("temperature", "top_k", "top_p"))
    relative = log_probabilities - ops.max(log_probabilities, axis=1, keepdims=True)
    scaled = relative / ops.maximum(temperature, 1e-20)
    ids = for_device(ops.arange(ops.shape(scaled)[1], dtype="int32"))
    is_narrowed = ops.any((top_k > 0) | (top_p < 1))  # which takes a sort of the vocabulary
    kept = ops.cond(is_narrowed, lambda: _narrowed(scaled, ids, top_k, top_p), lambda: scaled)

    bits = hashing.combine(hashing.combine(options["seed"], step)[:, None], ids)
    uniform = hashing.uniform(bits)
    noise = ops.where(temperature > 0, -ops.log(-ops.log(uniform)), 0.0)
    return plain_top_k(kept + noise, 1)[1][:, 0]


def _narrowed(scaled: Tensor, ids: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Only the best `top_k`, and of those the fewest that have `top_p` of their probability."""
    ranked, tokens = plain_top_k(scaled, ops.shape(scaled)[1])
    in_top_k = (top_k <= 0) | (ids < for_device(top_k))
    weights = ops.where(in_top_k, ops.exp(ranked), 0.0)
    ahead = ops.cumsum(weights, axis=1) - weights
    in_nucleus = (top_p >= 1) | (ahead < top_p * ops.sum(weights, axis=1, keepdims=True))
    count = ops.sum(ops.cast(in_top_k & in_nucleus, "float32"), axis=1, keepdims=True)
    lowest, last = gather_by_row((ranked, tokens), ops.cast(ops.maximum(count - 1, 0), "int32"))
    is_kept = (scaled > lowest) | (ops.equal(scaled, lowest) & (ids <= for_device(last)))
    return ops.where(is_kept, scaled, IMPOSSIBLE)
