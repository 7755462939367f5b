"""Positional encodings, always computed from explicit integer positions."""

from typing import Any

import numpy as np
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import SequenceLayer, Shape, Tensor, serializable


def sinusoids(positions: Tensor, width: int, max_wavelength: float) -> Tensor:
    """`PE[pos, 2i] = sin(pos / max_wavelength^(2i/width))`, and the cosine at `2i + 1`.

    Always float32: in 16 bits, neighbouring positions beyond 256 get the same angle.
    """
    frequencies = max_wavelength ** -(np.arange(0, width, 2) / width)
    angles = ops.cast(positions, "float32")[..., None] * frequencies.astype("float32")
    pairs = ops.stack([ops.sin(angles), ops.cos(angles)], axis=-1)
    return ops.reshape(pairs, (*ops.shape(positions), 2 * len(frequencies)))[..., :width]


@serializable
class SinusoidalPositionalEncoding(SequenceLayer):
    """Adds the paper's sines and cosines to a sequence. No weights, no length limit.

    Args:
        max_wavelength: The 10000 of the formula.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        positions: Integers `(batch, length)`. By default 0, 1, 2, ... in every row.

    Example:
        >>> ktb.layers.SinusoidalPositionalEncoding()(np.zeros((1, 2, 4)))[0, 1].numpy().round(2)
        array([0.84, 0.54, 0.01, 1.  ], dtype=float32)
    """

    def __init__(self, *, max_wavelength: float = 10000.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_wavelength = checks.check_positive("max_wavelength", max_wavelength)

    def build(self, input_shape: Shape) -> None:
        checks.check_sequence(self, input_shape)

    def call(self, inputs: Tensor, *, positions: Tensor = None) -> Tensor:
        width = checks.check_sequence(self, inputs.shape)
        checks.check_per_token("positions", positions, inputs)
        if positions is None:
            positions = ops.arange(ops.shape(inputs)[1], dtype="int32")[None]
        encoding = sinusoids(positions, width, self.max_wavelength)
        return ops.add(inputs, ops.cast(encoding, self.compute_dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_wavelength": self.max_wavelength}
