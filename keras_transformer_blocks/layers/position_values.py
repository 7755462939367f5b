"""The `positions` argument on its way through nested layers.

Callers give a tensor. Between layers it may be a dict, for two things that a tensor cannot carry:
fractions, which Keras would round to a mixed-precision layer's 16 bits, and a model's own count of
its tokens.
"""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, is_float
from keras_transformer_blocks.layers.subclasses import is_ours

_STEPS = 2**24  # between two whole positions


def protected(layer: keras.Layer, arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's keyword arguments, with float positions as integers, which Keras does not cast."""
    if not layer.compute_dtype.endswith("16") or not is_ours(type(layer).call):
        return arguments  # a user's own `call` expects a tensor
    return {
        name: _as_integers(value)
        if name.endswith("positions") and hasattr(value, "dtype") and is_float(value)
        else value
        for name, value in arguments.items()
    }


def _as_integers(positions: Tensor) -> dict[str, Tensor]:
    positions = ops.cast(positions, "float32")
    whole = ops.floor(positions)
    fraction = (positions - whole) * _STEPS
    return {"whole": ops.cast(whole, "int32"), "fraction": ops.cast(fraction, "int32")}


def with_index(positions: Tensor, index: Tensor) -> dict[str, Tensor]:
    """Whole `positions`, and the `index` that a sliding window measures in place of the column."""
    return {"whole": positions, "index": index}


def index_of(positions: Any) -> Tensor:
    return positions.get("index") if isinstance(positions, dict) else None


def values_of(positions: Any) -> Tensor:
    """int32 or float32, or None."""
    if not isinstance(positions, dict):
        if positions is None:
            return None
        return ops.cast(positions, "float32" if is_float(positions) else "int32")
    if "fraction" not in positions:
        return ops.cast(positions["whole"], "int32")
    whole, fraction = (ops.cast(positions[part], "float32") for part in ("whole", "fraction"))
    return whole + fraction / _STEPS
