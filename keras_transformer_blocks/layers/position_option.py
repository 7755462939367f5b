"""The `position` option: a name, a layer, or None."""

from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import accepted
from keras_transformer_blocks.layers.position_biases import (
    ALiBiBias,
    PositionBias,
    RelativePositionBias,
)
from keras_transformer_blocks.layers.positions import (
    LearnedPositionalEncoding,
    PositionalEncoding,
    RotaryPositionalEncoding,
    SinusoidalPositionalEncoding,
)

POSITIONS: dict[str, type[keras.Layer]] = {
    "sinusoidal": SinusoidalPositionalEncoding,
    "learned": LearnedPositionalEncoding,
    "rotary": RotaryPositionalEncoding,
    "alibi": ALiBiBias,
    "relative": RelativePositionBias,
}


def check(position: Any) -> Any:
    if isinstance(position, dict):
        position = keras.saving.deserialize_keras_object(position)
    if not isinstance(position, PositionalEncoding | PositionBias):
        return None if position is None else checks.check_choice("position", position, POSITIONS)
    needed = ["positions"] if isinstance(position, PositionalEncoding) else ["query_positions"]
    needed += ["causal"] if isinstance(position, RelativePositionBias) else []
    if len(accepted(position, dict.fromkeys(needed, np.True_))) < len(needed):
        raise invalid("position", f"has a `call` that must take, and use, {' and '.join(needed)}.")
    return position


def get(position: Any, dtype: Any, max_wavelength: float, max_length: int = 512) -> Any:
    position = check(position)
    if not isinstance(position, str):
        _check_agrees(position, "max_wavelength", max_wavelength, 10000)
        _check_agrees(position, "max_length", max_length, 512)
        return position
    arguments: dict[str, Any] = {"dtype": dtype, "name": "positions"}
    if position in ("sinusoidal", "rotary"):
        arguments["max_wavelength"] = max_wavelength
    if position == "learned":
        arguments["max_length"] = max_length
    return POSITIONS[position](**arguments)


def _check_agrees(position: Any, name: str, value: float, default: float) -> None:
    if value not in (default, getattr(position, name, value)):
        raise invalid("position", f"is a layer, so give `{name}` to its constructor instead.")
