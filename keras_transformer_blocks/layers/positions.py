"""Positions that act on the embeddings, or on queries and keys, from explicit numbers."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks, position_values
from keras_transformer_blocks.layers.base import SequenceLayer, Shape, Tensor, serializable
from keras_transformer_blocks.layers.embedding import rows_or_nan
from keras_transformer_blocks.layers.masks import Places

_PAIRINGS = ("halves", "interleaved")


def angles(positions: Tensor, width: int, max_wavelength: float) -> Tensor:
    """`pos / max_wavelength^(2i/width)` for each pair `i` of features.

    Always float32: in 16 bits, neighbouring positions beyond 256 get the same angle.
    """
    frequencies = max_wavelength ** -(np.arange(0, width, 2) / width)
    return ops.expand_dims(ops.cast(positions, "float32"), -1) * ops.convert_to_tensor(
        frequencies, "float32"
    )


def sinusoids(positions: Tensor, width: int, max_wavelength: float, pairing: str) -> Tensor:
    """`PE[pos, 2i] = sin(angle)` and `PE[pos, 2i + 1] = cos(angle)`."""
    theta = angles(positions, width, max_wavelength)
    if pairing == "halves":
        return ops.concatenate([ops.sin(theta), ops.cos(theta)], axis=-1)[..., :width]
    pairs = ops.stack([ops.sin(theta), ops.cos(theta)], axis=-1)
    return ops.reshape(pairs, (*ops.shape(positions), width + width % 2))[..., :width]


def _positions_of(inputs: Tensor, positions: Tensor) -> Tensor:
    checks.check_per_token("positions", position_values.values_of(positions), inputs)
    return Places.of(inputs, positions).positions


class AddedPositions(SequenceLayer):
    """A position scheme that adds a vector to each embedding."""


@serializable
class SinusoidalPositionalEncoding(AddedPositions):
    """Adds the paper's sines and cosines to a sequence. No weights, no length limit.

    Args:
        pairing: "interleaved" is the paper's order. "halves" puts all sines first, as Marian does.
        max_wavelength: The 10000 of the formula.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        positions: `(batch, length)`, whole or not. By default 0, 1, 2, ... in every row.

    Example:
        >>> ktb.layers.SinusoidalPositionalEncoding()(np.zeros((1, 2, 4)))[0, 1].numpy().round(2)
        array([0.84, 0.54, 0.01, 1.  ], dtype=float32)
    """

    def __init__(
        self, *, pairing: str = "interleaved", max_wavelength: float = 10000.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pairing = checks.check_choice("pairing", pairing, _PAIRINGS)
        self.max_wavelength = checks.check_positive("max_wavelength", max_wavelength)

    def build(self, input_shape: Shape) -> None:
        checks.check_sequence(self, input_shape)

    def call(self, inputs: Tensor, *, positions: Tensor = None) -> Tensor:
        width = checks.check_sequence(self, inputs.shape)
        positions = _positions_of(inputs, positions)
        encoding = sinusoids(positions, width, self.max_wavelength, self.pairing)
        return ops.add(inputs, ops.cast(encoding, self.compute_dtype))

    def get_config(self) -> dict[str, Any]:
        own = {"pairing": self.pairing, "max_wavelength": self.max_wavelength}
        return {**super().get_config(), **own}


@serializable
class LearnedPositionalEncoding(AddedPositions):
    """Adds a trained vector for each position.

    Args:
        max_length: Rows of the table. A later position raises an error; under XLA, which cannot
            raise, its output is NaN.

    Call: As `SinusoidalPositionalEncoding`, from `(batch, length, features)` to the same shape.
    `positions` must be whole numbers.

    Example:
        >>> ktb.layers.LearnedPositionalEncoding(max_length=64)(np.zeros((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(self, max_length: int = 512, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_length = checks.check_count("max_length", max_length)

    def build(self, input_shape: Shape) -> None:
        self._width = checks.check_sequence(self, input_shape)
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(self.max_length, self._width),
            initializer=keras.initializers.RandomNormal(stddev=self._width**-0.5),
        )

    def call(self, inputs: Tensor, *, positions: Tensor = None) -> Tensor:
        checks.check_sequence(self, inputs.shape, self._width)
        if positions is None:
            check_length(inputs.shape[1], self.max_length)
        positions = _positions_of(inputs, positions)
        inputs = checks.if_whole(inputs, positions, "A learned table needs whole `positions`")
        positions = checks.checked_indices(
            ops.cast(positions, "int32"), self.max_length, lambda p: _too_long(p, self.max_length)
        )
        return ops.add(inputs, ops.cast(rows_or_nan(self.embeddings, positions), inputs.dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_length": self.max_length}


def check_length(length: int | None, max_length: int) -> None:
    if isinstance(length, int) and length > max_length:
        raise UsageError(_too_long(length - 1, max_length))


def _too_long(position: object, max_length: int) -> str:
    return (
        f"Position {position} is outside the learned table of `max_length={max_length}`. "
        'Raise `max_length`, shorten the input, or use another `position`, such as "rotary".'
    )


@serializable
class RotaryPositionalEncoding(SequenceLayer):
    """Turns each pair of features by an angle that grows with the position (Su et al. 2021).

    Applied to queries and keys, it makes their product depend only on their distance.

    Args:
        pairing: "halves" pairs feature `i` with `i + width/2`, as Hugging Face's Llama does.
            "interleaved" pairs `2i` with `2i + 1`, as the paper does.
        max_wavelength: As in `SinusoidalPositionalEncoding`.

    Call:
        inputs: `(batch, length, width)` or `(batch, length, heads, width)`, with an even width.
            The output has the same shape.
        positions: `(batch, length)`, whole or not. By default 0, 1, 2, ... in every row.

    Example:
        >>> ktb.layers.RotaryPositionalEncoding()(np.array([[[1.0, 0], [1, 0]]])).numpy().round(2)
        array([[[1.  , 0.  ],
                [0.54, 0.84]]], dtype=float32)
    """

    def __init__(
        self, *, pairing: str = "halves", max_wavelength: float = 10000.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pairing = checks.check_choice("pairing", pairing, _PAIRINGS)
        self.max_wavelength = checks.check_positive("max_wavelength", max_wavelength)

    def build(self, input_shape: Shape) -> None:
        self._check_width(input_shape)

    def _check_width(self, shape: Shape) -> int:
        width = checks.check_sequence(self, (*shape[:2], shape[3]) if len(shape) == 4 else shape)
        if width % 2:
            raise mistake(
                "head_dim",
                f"Rotary positions turn pairs of features, so the width (in attention, `head_dim`) "
                f"must be even; got {width}.",
            )
        return width

    def call(self, inputs: Tensor, *, positions: Tensor = None) -> Tensor:
        return self._rotation(inputs, positions)(inputs)

    def _rotation(self, like: Tensor, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """For all tensors of this width and these positions."""
        width = self._check_width(tuple(like.shape))
        theta = angles(_positions_of(like, positions), width, self.max_wavelength)
        theta = ops.expand_dims(theta, 2) if len(like.shape) == 4 else theta
        cos, sin = ops.cast(ops.cos(theta), like.dtype), ops.cast(ops.sin(theta), like.dtype)

        def rotate(inputs: Tensor) -> Tensor:
            if self.pairing == "halves":
                x, y = ops.split(inputs, 2, axis=-1)
                return ops.concatenate([x * cos - y * sin, x * sin + y * cos], axis=-1)
            x, y = inputs[..., 0::2], inputs[..., 1::2]
            pairs = ops.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
            return ops.reshape(pairs, ops.shape(inputs))

        return rotate

    def get_config(self) -> dict[str, Any]:
        own = {"pairing": self.pairing, "max_wavelength": self.max_wavelength}
        return {**super().get_config(), **own}
