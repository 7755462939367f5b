"""Attention for some queries at a time, and for only the keys that those may see.

The gradient recomputes each block's scores and keeps none, so memory is linear in the length.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.loops import gather, gather_by_row, map_blocks
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.masks import Places
from keras_transformer_blocks.layers.recompute import recomputed

# From queries, keys, values and `Rules` to the attended values
Attend = Callable[[Tensor, Tensor, Tensor, Any], Tensor]
_LARGEST_BLOCK, _LARGEST_BLOCK_ON_GPU = 128, 1024
_STAIRS, _STAIRS_OF_ANY_LENGTH = 4, 2  # each is traced and compiled apart


def blockwise(attend: Attend, queries: Tensor, keys: Tensor, values: Tensor, rules: Any) -> Tensor:
    """What `attend` gives for all the queries."""
    size = min(rules.blockwise_threshold, _LARGEST_BLOCK_ON_GPU if has_gpu() else _LARGEST_BLOCK)
    window, count = None if rules.is_band else rules.window, ops.shape(keys)[2]

    def in_bands(rules: Any) -> Tensor:
        return _in_bands(attend, queries, keys, values, rules, max(size, rules.window))

    def with_all_keys(rules: Any) -> Tensor:
        if rules.causal and not rules.is_band:
            return _in_stairs(attend, queries, keys, values, rules, size)
        return _in_blocks(attend, queries, rules, size, lambda _: (), (keys, values, rules.keys))

    if window is None:
        return with_all_keys(rules)
    # A window that spans much of the keys saves nothing. The keys outnumber the threshold.
    if 3 * window <= rules.blockwise_threshold:
        return in_bands(rules)
    if ops.is_tensor(count):
        branches = (lambda: in_bands(_copied(rules)), lambda: with_all_keys(_copied(rules)))
        return ops.cond(3 * window < count, *branches)
    return in_bands(rules) if 3 * window < count else with_all_keys(rules)


def _copied(rules: Any) -> Any:
    """In a nested `cond`, TensorFlow's recomputation can read only that branch's own tensors."""
    own = {name: getattr(rules, name) for name in ("queries", "keys", "seed")}
    copies = keras.tree.map_structure(lambda x: None if x is None else ops.copy(x), own)
    return dataclasses.replace(rules, **copies)


def _in_stairs(
    attend: Attend, queries: Tensor, keys: Tensor, values: Tensor, rules: Any, size: int
) -> Tensor:
    """A few runs of blocks, each without the keys after its end. A loop needs one shape."""
    length, count = ops.shape(queries)[2], ops.shape(keys)[2]
    blocks, parts = (length + size - 1) // size, []
    stairs = _STAIRS_OF_ANY_LENGTH
    if not ops.is_tensor(length):  # Shorter ones would not pay for their compiling.
        stairs = min(_STAIRS, length // (2 * rules.blockwise_threshold))
    ends = [0, *(blocks * stair // stairs * size for stair in range(1, stairs)), length]
    for start, end in itertools.pairwise(ends):
        seen = count - length + end  # in a cache, the last query's own key is at most the last
        own = dataclasses.replace(rules, queries=rules.queries.between(start, end))
        shared = (keys[:, :, :seen], values[:, :, :seen], rules.keys.between(0, seen))
        parts.append(_in_blocks(attend, queries[:, :, start:end], own, size, lambda _: (), shared))
    return ops.concatenate(parts, axis=2)


def _in_bands(
    attend: Attend, queries: Tensor, keys: Tensor, values: Tensor, rules: Any, size: int
) -> Tensor:
    """Each block with the keys within a window of it, so that the time is linear."""
    (batch, _, count, _), places, reach = ops.shape(keys), rules.keys, rules.window - 1
    span = size + reach * (1 if rules.causal else 2)
    columns = _columns_by_index(places, batch, count)

    def bands(first_indices: Tensor) -> tuple[Any, ...]:
        wanted = ops.expand_dims(first_indices, -1) - reach + ops.arange(span, dtype="int32")
        wanted = ops.reshape(ops.broadcast_to(wanted, (batch, *ops.shape(wanted)[1:])), (batch, -1))
        found = gather_by_row(columns, ops.clip(wanted, 0, count - 1))
        is_real, found = (found >= 0) & (wanted >= 0) & (wanted < count), ops.maximum(found, 0)
        positions, segment_ids = (
            None if each is None else gather_by_row(ops.broadcast_to(each, (batch, count)), found)
            for each in (places.positions, places.segment_ids)
        )
        # By token, since ONNX gathers by row only along the second axis.
        by_token = gather_by_row([ops.swapaxes(each, 1, 2) for each in (keys, values)], found)
        heads = (ops.swapaxes(_divided(each, 1, span), 2, 3) for each in by_token)
        own = (wanted, positions, segment_ids, is_real)
        return *heads, Places(*(None if each is None else _divided(each, 1, span) for each in own))

    return _in_blocks(attend, queries, dataclasses.replace(rules, is_band=True), size, bands, ())


def _columns_by_index(places: Places, batch: Tensor, count: Tensor) -> Tensor:
    """(batch, count): the column of the real key with each index, or -1. Padding may have none."""
    numbers = ops.broadcast_to(ops.arange(1, count + 1, dtype="int32"), (batch, count))
    numbers = numbers if places.padding_mask is None else ops.where(places.padding_mask, numbers, 0)
    rows = ops.expand_dims(ops.arange(batch, dtype="int32") * count, 1)
    flat = ops.reshape(rows + ops.clip(places.index, 0, count - 1), (-1, 1))
    found = ops.scatter(flat, ops.reshape(numbers, (-1,)), (batch * count,))
    return ops.reshape(found, (batch, count)) - 1


def _in_blocks(
    attend: Attend,
    queries: Tensor,
    rules: Any,
    size: int,
    own_keys: Callable[..., Any],
    shared: Any,
) -> Tensor:
    """Keys, values and their places are `shared`, or else each block's own, from `own_keys`."""
    batch, heads, length, head_dim = ops.shape(queries)
    count = (length + size - 1) // size
    # The last block repeats the last query; those outputs are cut off below.
    index = ops.minimum(ops.arange(count * size, dtype="int32"), length - 1)
    places = (
        None if each is None else _divided(gather(each, index, 1), 1, size)
        for each in rules.queries
    )
    firsts = gather(rules.queries.index, ops.arange(count, dtype="int32") * size, 1)
    blocks = (_divided(gather(queries, index, 2), 2, size), Places(*places), own_keys(firsts))
    # A block of a wide band is itself taken in blocks.
    threshold = rules.blockwise_threshold if size > rules.blockwise_threshold else None

    def one_block(block: Any) -> Tensor:
        queries, query_places, of_block = block
        keys, values, key_places = of_block or shared
        own = {"queries": query_places, "keys": key_places, "blockwise_threshold": threshold}

        def attended(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return attend(queries, keys, values, dataclasses.replace(rules, **own))

        if rules.training is False or threshold is not None:
            return attended(queries, keys, values)
        return recomputed(rules.modifiers, attended, queries=queries, keys=keys, values=values)

    shape = (batch, heads, size, head_dim)
    outputs = map_blocks(one_block, blocks, shape, queries.dtype, rules.training is False)
    joined = ops.transpose(outputs, (1, 2, 0, 3, 4))
    return ops.reshape(joined, (batch, heads, count * size, head_dim))[:, :, :length]


def _divided(x: Tensor, axis: int, size: int) -> Tensor:
    """With that axis cut into blocks of `size`, which are on a new first axis."""
    shape = ops.shape(x)
    blocks = ops.reshape(x, (*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :]))
    return ops.moveaxis(blocks, axis, 0)
