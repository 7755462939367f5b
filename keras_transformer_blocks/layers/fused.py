"""Attention in one kernel that keeps no scores.

Given a mask, the kernel scores the hidden keys too. So long rows go without one where they can.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_transformer_blocks.backend.jax_attention import attend_within, takes_limits
from keras_transformer_blocks.backend.loops import gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.masks import columns


def needs_no_mask(rules: Any, is_long: bool) -> bool:
    """Only for long rows does it pay to move the padding to the end."""
    has_padding, has_window = rules.keys.padding_mask is not None, rules.window is not None
    if rules.keys.segment_ids is not None or rules.attention_mask is not None:
        return False
    if rules.causal and rules.queries is not rules.keys:
        return False
    if not is_long:
        return not (has_padding or has_window)
    if has_window:
        return takes_limits() and rules.causal and (rules.window_skips_padding or not has_padding)
    return takes_limits() or rules.causal or not has_padding


def with_mask(queries: Tensor, keys: Tensor, values: Tensor, rules: Any) -> Tensor:
    visible = rules.visible()
    has_key = ops.any(visible, axis=-1, keepdims=True)
    shape = (*ops.shape(visible)[:2], ops.shape(queries)[2], ops.shape(keys)[2])
    mask = ops.broadcast_to(ops.logical_or(visible, ops.logical_not(has_key)), shape)
    attended = _kernel(ops.dot_product_attention, queries, keys, values, rules, mask=mask)
    return attended * ops.cast(has_key, queries.dtype)


def without_mask(queries: Tensor, keys: Tensor, values: Tensor, rules: Any) -> Tensor:
    """Any padding moves to the end, where causality or each row's length hides it."""
    if rules.keys.padding_mask is None:
        return _without_padding(queries, keys, values, rules)
    real = ops.broadcast_to(rules.keys.padding_mask, (ops.shape(keys)[0], ops.shape(keys)[2]))
    order = ops.argsort(ops.where(real, 0, real.shape[1]) + columns(real), axis=1)
    keys, values = gather_by_row((keys, values), order, axis=2)
    if rules.causal:
        attended = _without_padding(gather_by_row(queries, order, axis=2), keys, values, rules)
        return gather_by_row(attended, ops.argsort(order, axis=1), axis=2)
    lengths = ops.sum(ops.cast(real, "int32"), axis=1)
    own = {"key_lengths": ops.maximum(lengths, 1)}  # or an empty row would be NaN
    attended = _kernel(attend_within, queries, keys, values, rules, **own)
    return attended * ops.cast(lengths > 0, queries.dtype)[:, None, None, None]


def _without_padding(queries: Tensor, keys: Tensor, values: Tensor, rules: Any) -> Tensor:
    if rules.window is not None:
        return _kernel(attend_within, queries, keys, values, rules, window=rules.window)
    return _kernel(ops.dot_product_attention, queries, keys, values, rules, is_causal=rules.causal)


def _kernel(
    function: Callable[..., Tensor],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    rules: Any,
    **limits: Any,
) -> Tensor:
    if rules.group_size > 1:  # with a single key head, PyTorch would keep all scores
        keys, values = (ops.repeat(each, rules.group_size, axis=1) for each in (keys, values))
    by_token = (ops.transpose(each, (0, 2, 1, 3)) for each in (queries, keys, values))
    return ops.transpose(function(*by_token, scale=rules.scale, **limits), (0, 2, 1, 3))
