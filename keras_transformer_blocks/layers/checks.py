"""Checks of options and shapes, with messages in the user's terms."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import keras

from keras_transformer_blocks.backend.tensors import (
    asserted,
    asserted_or_nan,
    is_float,
    known_values,
)
from keras_transformer_blocks.errors import UsageError, invalid, mistake
from keras_transformer_blocks.layers.base import Shape, Tensor


def check_count(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise invalid(name, f"must be a whole number of at least {minimum}; got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise invalid(name, f"may be at most {maximum:,}; got {value!r}.")
    return int(value)


def check_optional_count(name: str, value: Any, minimum: int = 1) -> int | None:
    return None if value is None else check_count(name, value, minimum)


def check_positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise invalid(name, f"must be a number above 0; got {value!r}.")
    return float(value)


def check_optional_positive(name: str, value: Any) -> float | None:
    return None if value is None else check_positive(name, value)


def check_optional_number(name: str, value: Any) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise invalid(name, f"must be a number, or None; got {value!r}.")
    return None if value is None else float(value)


def check_rate(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise invalid(name, f"must be at least 0 and below 1; got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(name, f"must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_special_ids(vocabulary_size: int, **ids: Any) -> None:
    """Refuse an id, such as `end_id`, that is known to lie outside the vocabulary."""
    for name, value in ids.items():
        known = known_values(value) if keras.ops.is_tensor(value) else value
        if known is not None and known >= vocabulary_size:
            raise mistake(
                name, f"`{name}={known}` is outside a vocabulary of {vocabulary_size} ids."
            )


def check_context(needed: bool, given: bool, how: str = "`layer(inputs, context)`") -> None:
    if needed and not given:
        raise mistake(
            "context",
            f"A decoder needs a context: call it as {how}. For a decoder-only model, construct it "
            "with `cross_attention=False`.",
        )
    if given and not needed:
        raise mistake(
            "context", "This decoder has `cross_attention=False`, so it takes no context."
        )


def check_features(
    layer: keras.Layer, shape: Shape, width: int | None = None, argument: str = "inputs"
) -> int:
    """Return the size of the last axis, which must be known, and be `width` if that is given."""
    found = shape[-1] if _is_one_shape(shape) and len(shape) >= 2 else None
    if found is None:
        raise mistake(
            argument,
            f"{type(layer).__name__} needs `{argument}` to be one tensor with a batch axis and a "
            f"known number of features on its last axis; got shape {shape}.",
        )
    if width is not None and found != width:
        raise mistake(
            argument,
            f"{type(layer).__name__} was built for `{argument}` with {width} features; "
            f"got {found}, in shape {tuple(shape)}.",
        )
    return found


def check_sequence(
    layer: keras.Layer, shape: Shape, width: int | None = None, argument: str = "inputs"
) -> int:
    """As `check_features`, for a tensor that must be (batch, length, features)."""
    if not _is_one_shape(shape):
        raise mistake(
            argument,
            f"{type(layer).__name__} needs `{argument}` to be one tensor, not a list or a dict. "
            "Pass a second sequence as its own argument: `layer(inputs, context)`.",
        )
    if len(shape) != 3:
        hint = " Token ids go through TokenEmbedding first." if len(shape) == 2 else ""
        raise mistake(
            argument,
            f"{type(layer).__name__} needs `{argument}` of shape (batch, length, features); "
            f"got {tuple(shape)}.{hint}",
        )
    return check_features(layer, shape, width, argument)


def check_per_token(name: str, values: Tensor, sequence: Tensor) -> None:
    """Check that `values`, if given, has one entry for each position of `sequence`."""
    if values is None:
        return
    rows, *rest = values.shape or (None,)  # one row may serve the whole batch
    if not shapes_match((None if rows == 1 else rows, *rest), sequence.shape[:2]):
        raise invalid(
            name,
            f"must have shape (batch, length) = {tuple(sequence.shape[:2])}, like the "
            f"sequence that it describes; got {tuple(values.shape)}.",
        )


def if_whole(x: Tensor, positions: Tensor, cause: str) -> Tensor:
    """`x`, unless `positions` has a fraction. Where a graph cannot raise, `x` then becomes NaN."""
    if positions is None or not is_float(positions):
        return x
    whole = keras.ops.all(keras.ops.equal(positions, keras.ops.floor(positions)))
    message = f"{cause}, but some have a fraction. Sinusoidal and rotary positions take any number."
    return asserted_or_nan(x, whole, message)


def checked_indices(indices: Tensor, size: int, message: Callable[[object], str]) -> Tensor:
    """`indices`, after a check that they lie below `size`, wherever one can be made."""
    values = known_values(indices)
    if values is not None:
        outside = values[(values < 0) | (values >= size)]
        if outside.size:
            raise UsageError(message(outside.max()))
    elif None in tuple(indices.shape)[1:]:  # with an unknown length, the graph is not for XLA
        inside = keras.ops.all((indices >= 0) & (indices < size))
        return asserted(indices, inside, message(f">= {size}"))
    return indices


def shapes_match(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be equal. A size that is not known yet matches any."""
    return len(first) == len(second) and all(
        a == b
        for a, b in zip(first, second, strict=True)
        if isinstance(a, int) and isinstance(b, int)
    )


def broadcasts(shape: Shape, target: Shape) -> bool:
    """Whether a tensor of this shape can stand for one of the `target` shape, of the same rank."""
    return shapes_match(tuple(None if size == 1 else size for size in shape), tuple(target))


def _is_one_shape(shape: Any) -> bool:
    if shape is None or isinstance(shape, dict):
        return False
    return not any(isinstance(size, tuple | list) for size in shape)
