"""The one function that decides which positions may attend to which."""

import functools
from typing import NamedTuple

from keras import ops

from keras_transformer_blocks.backend.devices import for_device
from keras_transformer_blocks.backend.tensors import dtype_of, known_values
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks, position_values
from keras_transformer_blocks.layers.base import Tensor


class Places(NamedTuple):
    """Where some queries or keys stand. Each field is (batch or 1, length), or None if unused."""

    index: Tensor  # in the row, which orders them and which a window measures
    positions: Tensor  # in their own example, which position schemes read
    segment_ids: Tensor = None
    padding_mask: Tensor = None

    @classmethod
    def of(
        cls,
        sequence: Tensor,
        positions: Tensor = None,
        segment_ids: Tensor = None,
        padding_mask: Tensor = None,
    ) -> "Places":
        index, values = position_values.index_of(positions), position_values.values_of(positions)
        if index is None:
            index = ops.arange(ops.shape(sequence)[1], dtype="int32")[None]
        return cls(index, index if values is None else values, segment_ids, padding_mask)

    def take(self, index: Tensor) -> "Places":
        return Places(*(None if part is None else ops.take(part, index, axis=1) for part in self))


def count_positions(padding_mask: Tensor) -> Tensor:
    """0, 1, 2, ... over the real tokens, on whichever side the padding is."""
    return ops.maximum(ops.cumsum(ops.cast(padding_mask, "int32"), axis=1) - 1, 0)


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
        masks.append(by_key(ops.cast(keys.padding_mask, "bool")))
    if keys.segment_ids is not None:
        masks.append(ops.equal(by_query(queries.segment_ids), by_key(keys.segment_ids)))
    if causal or window is not None:
        behind = by_query(queries.index) - by_key(keys.index)
        masks += [behind >= 0] if causal else []
        masks += [] if window is None else [ops.abs(behind) < window]
    if attention_mask is not None:
        _check_not_additive(attention_mask)
        masks.append(_with_four_axes(ops.cast(attention_mask, "bool"), queries.index, keys.index))
    return functools.reduce(ops.logical_and, masks) if masks else None


def _check_not_additive(mask: Tensor) -> None:
    values = None if dtype_of(mask) == "bool" else known_values(mask)
    if values is not None and (values < 0).any():
        raise invalid(
            "attention_mask",
            "has negative values, so it seems meant to be added to the scores. "
            "Give True (or 1) where a query may attend: `attention_mask == 0`.",
        )


def _with_four_axes(mask: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    lengths = (queries.shape[1], keys.shape[1])
    found = tuple(None if size == 1 else size for size in mask.shape[-2:])
    if len(mask.shape) > 4 or not checks.shapes_match(found, lengths):
        raise invalid(
            "attention_mask",
            "must be (queries, keys), (batch, queries, keys) or (batch, heads, "
            f"queries, keys), with (queries, keys) = {lengths}; got {tuple(mask.shape)}. "
            "A (batch, length) mask goes in `padding_mask`.",
        )
    if len(mask.shape) == 2:
        return ops.expand_dims(mask, (0, 1))
    return ops.expand_dims(mask, 1) if len(mask.shape) == 3 else mask
