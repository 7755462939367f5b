"""`search`: its arguments, checked, on their way to the one search loop."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.compiling import for_inference, without_autograph
from keras_transformer_blocks.backend.loops import has_fixed_shapes
from keras_transformer_blocks.backend.tensors import Tensor, as_int32, asserted, known_values
from keras_transformer_blocks.decoding.beam import beam_search
from keras_transformer_blocks.decoding.beam_cache import caches_in
from keras_transformer_blocks.decoding.options import (
    DEFAULT_NEW_TOKENS,
    takes_search_options,
)
from keras_transformer_blocks.decoding.request import (
    NO_TOKEN,
    Request,
    checked_end_ids,
    checked_options,
    known_option,
    option_tensors,
)
from keras_transformer_blocks.decoding.results import no_results, results
from keras_transformer_blocks.decoding.state import Step
from keras_transformer_blocks.errors import UsageError, invalid, mistake
from keras_transformer_blocks.layers import checks


@without_autograph
@takes_search_options
def search(
    step: Step,
    state: Any,
    start_ids: Any,
    *,
    end_id: int | Sequence[int] | None,
    padding_id: int = 0,
    **options: Any,
) -> dict[str, Tensor]:
    """Greedy search, sampling or beam search over your own step function.

    It runs eagerly or inside `tf.function` and `jax.jit`. On JAX its loop is always compiled.

    Args:
        step: `step(ids, state) -> (logits, state)`, from int32 `(rows,)` to `(rows, vocabulary)`.
            The rows are those of the batch times the beams, and may get fewer, so whatever belongs
            to a row must be in the state. A logit of -inf rules a token out; nothing else does.
        state: A cache from `new_cache`, or any nest of caches and tensors whose first axes are the
            rows of the batch.
        start_ids: `(batch,)`, the first ids that `step` gets.
        end_id: The token that ends an output, or a list of them, or None if only the limit does.
        padding_id: It fills up the shorter outputs.
        **options: Those of `Transformer.generate`. `max_new_tokens` is by default 64, or what the
            caches have room for if that is less.

    Returns:
        The dict that `Transformer.generate` returns.

    Example:
        >>> embed, decoder = ktb.layers.TokenEmbedding(9, 8), ktb.layers.Decoder(1, 2, 16)
        >>> head, memory = keras.layers.Dense(9), np.ones((2, 5, 8), "float32")
        >>> logits = head(decoder(embed(np.array([[2], [2]])), memory))  # this builds them
        >>> def step(ids, cache):
        ...     y, cache = decoder.step(embed(ids[:, None]), cache)
        ...     return head(y[:, 0]), cache
        >>> cache = decoder.new_cache(2, max_length=6, context=memory)
        >>> ktb.decoding.search(step, cache, [2, 2], end_id=3, beams=4)["lengths"].shape
        TensorShape([2])
    """
    given = checked_options("`search`", options)
    end_ids = (NO_TOKEN,) if end_id is None else checked_end_ids(end_id)
    checks.check_count("padding_id", padding_id, minimum=-1)

    def checked_step(ids: Tensor, state: Any) -> Any:
        result = step(ids, state)
        size = list(getattr(keras.tree.flatten(result)[0], "shape", []))[1:]
        if len(size) == 1 and isinstance(size[0], int):
            checks.check_special_ids(size[0], end_id=max(end_ids), first_id=given.get("first_id"))
        return result

    def run() -> dict[str, Tensor]:
        ids = _for_each_row(state, start_ids)
        batch = ops.shape(ids)[0]
        tensors, beams = option_tensors(given, batch), beams_of(given)
        if ids.shape[0] == 0:
            return results(no_results(beams), given.get("n_best"), end_ids, padding_id)
        limits = _within_caches(tensors["max_new_tokens"], state)
        sizes = [cache.slots.index.shape[1] for cache in caches_in(state)]
        steps = most_steps(given, DEFAULT_NEW_TOKENS, *(size for size in sizes if size))
        request = Request(
            ids[:, None], {**tensors, "max_new_tokens": limits}, end_ids, (), beams, steps
        )
        return results(
            beam_search(checked_step, state, request), given.get("n_best"), end_ids, padding_id
        )

    return for_inference(run)


def beams_of(given: Mapping[str, Any]) -> Any:
    """A number, where it is known."""
    beams = given.get("beams", 1)
    known = known_option(beams)
    if has_fixed_shapes() and (known is None or known_option(given.get("n_best")) is None):
        raise UsageError(
            "`beams` and `n_best` decide shapes, so `jax.jit` must take them as static."
        )
    return ops.cast(beams, "int32") if known is None else int(known)


def most_steps(given: Mapping[str, Any], default: int, *bounds: int) -> int:
    """The longest output that a search with fixed shapes needs room for. No other reads it."""
    known = known_option(given.get("max_new_tokens", default))
    if known is not None:
        return min([int(known.max(initial=1)), *bounds])
    if has_fixed_shapes() and not bounds:
        raise mistake(
            "max_new_tokens",
            "Here `max_new_tokens` sizes the buffers, so `jax.jit` must take it as static.",
        )
    return min(bounds, default=0)


def _for_each_row(state: Any, start_ids: Any) -> Tensor:
    """`start_ids` as a tensor, if each tensor of `state` has a row for each of them."""
    ids = as_int32(start_ids)
    if len(ids.shape) != 1:
        raise invalid("start_ids", f"must have shape (batch,); got {tuple(ids.shape)}.")
    for leaf in keras.tree.flatten(state):
        shape = tuple(getattr(leaf, "shape", ()))
        rule = "The first axis of each tensor in `state` must be the rows, one for each start id"
        if leaf is not None and not checks.shapes_match(shape[:1], ids.shape):
            found = (
                f"shape {shape}"
                if hasattr(leaf, "shape")
                else f"the {type(leaf).__name__} {leaf!r}"
            )
            raise mistake(
                "state", f"{rule}. `start_ids` has {ids.shape[0]}, but `state` has {found}."
            )
        if leaf is not None and None in (shape[0], ids.shape[0]):
            ids = asserted(ids, ops.equal(ops.shape(leaf)[0], ops.shape(ids)[0]), f"{rule}.")
    return ids


def _within_caches(asked: Tensor, state: Any) -> Tensor:
    """Each row's limit. A default one stops where a cache does; one that was asked for must fit."""
    limits = ops.where(asked > 0, asked, DEFAULT_NEW_TOKENS)
    for cache in caches_in(state):
        room = cache.past.max_length - cache.past.length
        known = known_values(ops.min(room))
        message = (
            f"The cache would be full before `max_new_tokens`: it has room for "
            f"{'fewer' if known is None else known} positions. Give `new_cache` a larger "
            "`max_length`."
        )
        limits = asserted(
            ops.minimum(limits, room), ops.all(ops.maximum(asked, 1) <= room), message
        )
    return limits
