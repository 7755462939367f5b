"""Keeping what stands at a masked position from reaching anything.

A mask alone does not: a score of 0 times a value of NaN is NaN, and so is a weight's gradient.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, is_float
from keras_transformer_blocks.layers import checks, position_values

# A few products of this stay finite even in float16. Smaller values are left as they are, so that a
# stored model gives the outputs that it always gave, at its padding too.
_LARGEST_AT_PADDING = 1000.0
_is_done = contextvars.ContextVar("is_done", default=False)


def clean_padding(x: Tensor, padding_mask: Tensor, largest: float = _LARGEST_AT_PADDING) -> Tensor:
    """`x`, with 0 for each NaN and each value from `largest` up where `padding_mask` is false."""
    if x is None or padding_mask is None or _is_done.get() or not is_float(x):
        return x
    axes = len(padding_mask.shape)
    sizes = tuple(None if size == 1 else size for size in padding_mask.shape)
    if not checks.shapes_match(sizes, x.shape[:axes]):
        return x  # a layer that uses the mask names this mistake
    real = ops.cast(padding_mask, "bool")
    for _ in range(len(x.shape) - axes):
        real = ops.expand_dims(real, -1)
    return ops.where(ops.logical_or(real, ops.abs(x) < largest), x, 0.0)


def clean_hidden_keys(x: Tensor, attention_mask: Tensor) -> Tensor:
    """The same for keys that no query may see. They may be real queries, so finite values stay."""
    if attention_mask is None or not 2 <= len(attention_mask.shape) <= 4:
        return x
    seen = ops.any(ops.cast(attention_mask, "bool"), axis=-2)
    seen = ops.any(seen, axis=1) if len(seen.shape) == 3 else seen
    return clean_padding(
        x, seen if len(seen.shape) == 2 else ops.expand_dims(seen, 0), float("inf")
    )


def clean_positions(positions: Any, padding_mask: Tensor) -> Any:
    """The same for a `positions` argument, such as times that are NaN at the padding."""
    if isinstance(positions, dict):  # of integers
        return positions
    return clean_padding(position_values.values_of(positions), padding_mask, float("inf"))


@contextlib.contextmanager
def padding_is_clean() -> Iterator[None]:
    """Inside a block or a stack, whose sublayers would each do it again."""
    token = _is_done.set(True)
    try:
        yield
    finally:
        _is_done.reset(token)
