"""The one function that decides which positions may attend to which."""

import functools
from typing import NamedTuple

from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor


class Segments(NamedTuple):
    """The packed example that each query and each key belongs to; both (batch, length)."""

    queries: Tensor
    keys: Tensor


def may_attend(
    queries: Tensor,
    keys: Tensor,
    *,
    key_padding_mask: Tensor = None,
    segments: Segments | None = None,
    causal: bool = False,
    attention_mask: Tensor = None,
) -> Tensor:
    """Combine every restriction into one mask, in which True means "may attend".

    `queries` and `keys` are (batch, length, features); only their lengths matter. The result
    broadcasts to (batch, heads, queries, keys), and is None when nothing is hidden.
    """
    masks = []
    if key_padding_mask is not None:
        masks.append(ops.cast(key_padding_mask, "bool")[:, None, None, :])
    if segments is not None:
        masks.append(ops.equal(segments.queries[:, None, :, None], segments.keys[:, None, None, :]))
    if causal:
        index = ops.arange(ops.shape(queries)[1], dtype="int32")
        masks.append(ops.greater_equal(index[:, None], index[None, :])[None, None])
    if attention_mask is not None:
        _check_not_additive(attention_mask)
        masks.append(_with_four_axes(ops.cast(attention_mask, "bool"), queries, keys))
    return functools.reduce(ops.logical_and, masks) if masks else None


def _check_not_additive(mask: Tensor) -> None:
    values = checks.known_values(mask)
    if values is not None and (values < 0).any():
        raise ValueError(
            "`attention_mask` has negative values, so it seems meant to be added to the scores. "
            "Give True (or 1) where a query may attend: `attention_mask == 0`."
        )


def _with_four_axes(mask: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    lengths = (queries.shape[1], keys.shape[1])
    found = tuple(None if size == 1 else size for size in mask.shape[-2:])
    if len(mask.shape) > 4 or not checks.shapes_match(found, lengths):
        raise ValueError(
            "`attention_mask` must be (queries, keys), (batch, queries, keys) or (batch, heads, "
            f"queries, keys), with (queries, keys) = {lengths}; got {tuple(mask.shape)}. "
            "A (batch, length) mask goes in `padding_mask`."
        )
    if len(mask.shape) == 2:
        return mask[None, None]
    return mask[:, None] if len(mask.shape) == 3 else mask
