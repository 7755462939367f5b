"""Masks: which positions may attend to which, and keeping the hidden ones out of everything."""

import functools
from typing import NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend.devices import for_device
from keras_transformer_blocks.backend.tensors import asserted_or_nan, dtype_of, is_float
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor


class Places(NamedTuple):
    """Where some queries or keys stand. Each field is (batch or 1, length), or None if unused."""

    index: Tensor  # in the row, which orders them and which a window measures
    positions: Tensor  # in their own example, which position schemes read
    segment_ids: Tensor = None
    padding_mask: Tensor = None

    def between(self, start: Tensor, end: Tensor) -> "Places":
        return Places(*(None if part is None else part[:, start:end] for part in self))


def columns(sequence: Tensor) -> Tensor:
    """0, 1, 2, ... as (1, length)."""
    return ops.expand_dims(ops.arange(ops.shape(sequence)[1], dtype="int32"), 0)


def count_real(padding_mask: Tensor) -> Tensor:
    """0, 1, 2, ... over the real tokens, wherever the padding is."""
    return ops.maximum(ops.cumsum(ops.cast(padding_mask, "int32"), axis=1) - 1, 0)


def count_from_first_real(sequence: Tensor, padding_mask: Tensor) -> Tensor:
    """0, 1, 2, ... from each row's first real step. A masked step after it counts as time."""
    if padding_mask is None:
        return columns(sequence)
    return count_real(ops.cumsum(ops.cast(padding_mask, "int32"), axis=1) > 0)


# These two, and the rest of a forward pass, add no axis by indexing, which LiteRT cannot convert.
def by_query(values: Tensor) -> Tensor:
    """From (batch, queries), to broadcast to (batch, heads, queries, keys)."""
    return ops.expand_dims(for_device(values), (1, 3))


def by_key(values: Tensor) -> Tensor:
    return ops.expand_dims(for_device(values), (1, 2))


def may_attend(
    queries: Places,
    keys: Places,
    *,
    causal: bool = False,
    window: int | None = None,
    attention_mask: Tensor = None,
) -> Tensor:
    """Combine every restriction into one mask, in which True means "may attend".

    The result broadcasts to (batch, heads, queries, keys), and is None when nothing is hidden.
    """
    masks = []
    if keys.padding_mask is not None:
        masks.append(by_key(keys.padding_mask))
    if keys.segment_ids is not None:
        masks.append(ops.equal(by_query(queries.segment_ids), by_key(keys.segment_ids)))
    if causal or window is not None:
        behind = by_query(queries.index) - by_key(keys.index)
        masks += [behind >= 0] if causal else []
        masks += [] if window is None else [ops.abs(behind) < window]
    if attention_mask is not None:
        masks.append(_with_four_axes(attention_mask, (queries.index.shape[1], keys.index.shape[1])))
    return functools.reduce(ops.logical_and, masks) if masks else None


def _with_four_axes(mask: Tensor, lengths: tuple[int | None, ...]) -> Tensor:
    if not 2 <= len(mask.shape) <= 4 or not checks.broadcasts(mask.shape[-2:], lengths):
        raise invalid(
            "attention_mask",
            "must be (queries, keys), (batch, queries, keys) or (batch, heads, "
            f"queries, keys), with (queries, keys) = {lengths}; got {tuple(mask.shape)}. "
            "A (batch, length) mask goes in `padding_mask`.",
        )
    if len(mask.shape) == 2:
        return ops.expand_dims(mask, (0, 1))
    return ops.expand_dims(mask, 1) if len(mask.shape) == 3 else mask


def as_bool(name: str, mask: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mask, and `x`. Read as booleans, an additive mask would hide just what it should show.

    So one with values other than 0 and 1 is refused. Where a graph cannot raise, `x` becomes NaN.
    """
    if dtype_of(mask) == "bool":
        return mask, x
    is_binary = ops.all(ops.logical_or(ops.equal(mask, 0), ops.equal(mask, 1)))
    message = (
        f"`{name}` must hold True (or 1) for what counts, and False (or 0) for what is hidden. "
        "Numbers to add to attention's logits, such as negative values, go in `attention_bias`."
    )
    return ops.cast(mask, "bool"), asserted_or_nan(x, is_binary, message)


def zero_padding(x: Tensor, padding_mask: Tensor) -> Tensor:
    """`x`, with zeros where the mask over its first axes is false. Integers stay as they are."""
    if padding_mask is None or not is_float(x):
        return x
    if not checks.broadcasts(padding_mask.shape, x.shape[: len(padding_mask.shape)]):
        return x  # a layer that uses the mask names this mistake
    for _ in range(len(x.shape) - len(padding_mask.shape)):
        padding_mask = ops.expand_dims(padding_mask, -1)
    return ops.where(padding_mask, x, 0.0)


def over_first_axes(name: str, values: Tensor, x: Tensor) -> Tensor:
    """Values for the first axes of `x`, such as a mask, repeated for all its axes but the last."""
    shape, rank = tuple(x.shape[:-1]), len(values.shape)
    if not checks.broadcasts(values.shape, shape[:rank]):
        raise invalid(
            name, f"must have shape {shape}, or its first axes; got {tuple(values.shape)}."
        )
    for _ in shape[rank:]:
        values = ops.expand_dims(values, -1)
    if isinstance(values, keras.KerasTensor):  # its sizes may be unknown, so no op can name them
        return values if values.shape == shape else ops.where(x[..., 0] > 0, values, values)
    return ops.broadcast_to(values, ops.shape(x)[:-1])


def without_hidden_keys(x: Tensor, attention_mask: Tensor) -> Tensor:
    """Zeros for NaN and infinity in keys that no query may see. Those may be real queries."""
    if attention_mask is None:
        return x
    seen = ops.any(_with_four_axes(attention_mask, (None, x.shape[1])), axis=(1, 2))
    return ops.where(ops.logical_or(ops.expand_dims(seen, -1), ops.isfinite(x)), x, 0.0)
