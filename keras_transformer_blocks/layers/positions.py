"""Positions that act on the embeddings, or on queries and keys, from explicit numbers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import as_int32
from keras_transformer_blocks.errors import UsageError, invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.embedding import rows_or_nan
from keras_transformer_blocks.layers.masks import count_from_first_real
from keras_transformer_blocks.layers.sequence_layer import SequenceLayer, sequence_call
from keras_transformer_blocks.layers.trial import position_wise

_PAIRINGS = ("halves", "interleaved")


def angles(positions: Tensor, width: int, max_wavelength: float, scaling: Any = 1) -> Tensor:
    """`pos / max_wavelength^(2i/width) / scaling` for each pair `i` of features.

    Always float32: in 16 bits, neighbouring positions beyond 256 get the same angle.
    """
    frequencies = max_wavelength ** -(np.arange(0, width, 2) / width) / np.array(scaling)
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


class PositionalEncoding(SequenceLayer):
    """A position scheme that changes a sequence."""

    def __init__(self, *, skip_leading_padding: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.skip_leading_padding = skip_leading_padding

    def _encode(self, inputs: Tensor, positions: Tensor) -> Tensor:
        raise NotImplementedError

    @position_wise
    @sequence_call
    def call(
        self, inputs: Tensor, *, positions: Tensor = None, padding_mask: Tensor = None
    ) -> Tensor:
        self._check_shape(inputs.shape, self._width)
        if positions is None:
            checks.check_per_token("padding_mask", padding_mask, inputs)
            mask = padding_mask if self.skip_leading_padding else None
            check_length(inputs.shape[1], getattr(self, "max_length", None))
            positions = count_from_first_real(inputs, mask)
        checks.check_per_token("positions", positions, inputs)
        return self._encode(inputs, positions)

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)

    def _arguments(self) -> dict[str, Any]:
        return serialized(self, "skip_leading_padding")

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """A config from before `skip_leading_padding` counts from column 0, as it was trained."""
        layer = super().from_config(config)
        layer.skip_leading_padding = config.get("skip_leading_padding", False)
        return layer


class AddedPositions(PositionalEncoding):
    """A position scheme that adds a vector to each embedding."""


@serializable
class SinusoidalPositionalEncoding(AddedPositions):
    """Adds the paper's sines and cosines to a sequence. No weights, no length limit.

    Args:
        pairing: "interleaved" is the paper's order. "halves" puts all sines first, as Marian does.
        max_wavelength: The 10000 of the formula.
        skip_leading_padding: Count from each row's first real step. False counts from column 0.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        positions: `(batch, length)`, whole or not. By default 0, 1, 2, ...
        padding_mask: `(batch, length)`. By default the mask that `inputs` carries.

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

    def _encode(self, inputs: Tensor, positions: Tensor) -> Tensor:
        encoding = sinusoids(positions, inputs.shape[-1], self.max_wavelength, self.pairing)
        return ops.add(inputs, ops.cast(encoding, self.compute_dtype))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | serialized(self, "pairing", "max_wavelength")


@serializable
class LearnedPositionalEncoding(AddedPositions):
    """Adds a trained vector for each position.

    Args:
        max_length: Rows of the table. A later position raises an error; under XLA, which cannot
            raise, its output is NaN.
        skip_leading_padding: As in `SinusoidalPositionalEncoding`.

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

    def _encode(self, inputs: Tensor, positions: Tensor) -> Tensor:
        inputs = checks.if_whole(inputs, positions, "A learned table needs whole `positions`")
        positions = checks.checked_indices(
            as_int32(positions), self.max_length, lambda p: _too_long(p, self.max_length)
        )
        rows = rows_or_nan(lambda at: ops.take(self.embeddings, at, 0), self.max_length, positions)
        return ops.add(inputs, ops.cast(rows, inputs.dtype))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | serialized(self, "max_length")


def check_length(length: int | None, max_length: int | None) -> None:
    if isinstance(length, int) and max_length is not None and length > max_length:
        raise UsageError(_too_long(length - 1, max_length))


def _too_long(position: object, max_length: int) -> str:
    return (
        f"Position {position} is outside the learned table of `max_length={max_length}`. "
        'Raise `max_length`, shorten the input, or use another `position`, such as "rotary".'
    )


@serializable
class RotaryPositionalEncoding(PositionalEncoding):
    """Turns each pair of features by an angle that grows with the position (Su et al. 2021).

    Applied to queries and keys, it makes their product depend only on their distance.

    Args:
        pairing: "halves" pairs feature `i` with `i + width/2`, as Hugging Face's Llama does.
            "interleaved" pairs `2i` with `2i + 1`, as the paper does.
        rotated_dim: Turn only so many features, the first. By default all.
        scaling: Divides the angles, for a longer context: one number, or one for each pair.
        max_wavelength, skip_leading_padding: As in `SinusoidalPositionalEncoding`.

    Call:
        inputs: `(batch, length, width)` or `(batch, length, heads, width)`, with an even width.
            The output has the same shape.
        positions, padding_mask: As in `SinusoidalPositionalEncoding`.

    Example:
        >>> ktb.layers.RotaryPositionalEncoding()(np.array([[[1.0, 0], [1, 0]]])).numpy().round(2)
        array([[[1.  , 0.  ],
                [0.54, 0.84]]], dtype=float32)
    """

    def __init__(
        self,
        *,
        pairing: str = "halves",
        max_wavelength: float = 10000.0,
        rotated_dim: int | None = None,
        scaling: float | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pairing = checks.check_choice("pairing", pairing, _PAIRINGS)
        self.max_wavelength = checks.check_positive("max_wavelength", max_wavelength)
        self.rotated_dim = checks.check_optional_count("rotated_dim", rotated_dim)
        self.scaling: Any = None
        if scaling is not None:
            factors = np.ravel(scaling).tolist()
            self.scaling = [checks.check_positive("scaling", each) for each in factors]

    def _check_shape(self, shape: Shape, width: int | None = None, argument: str = "inputs") -> int:
        width = checks.check_sequence(self, (*shape[:2], shape[3]) if len(shape) == 4 else shape)
        turned = self.rotated_dim or width
        if self.rotated_dim and (turned % 2 or turned > width):
            raise invalid("rotated_dim", f"must be even, and at most {width}; got {turned}.")
        if turned % 2:
            raise mistake(
                "head_dim",
                f"Rotary positions turn pairs of features, so the width (in attention, `head_dim`) "
                f"must be even; got {width}.",
            )
        if len(self.scaling or [1]) not in (1, turned // 2):
            raise invalid("scaling", f"must be one number, or one for each of {turned // 2} pairs.")
        return width

    def _encode(self, inputs: Tensor, positions: Tensor) -> Tensor:
        if self.rotated_dim in (None, inputs.shape[-1]):
            return self._turned(inputs, positions)
        first, rest = ops.split(inputs, [self.rotated_dim], axis=-1)
        return ops.concatenate([self._turned(first, positions), rest], axis=-1)

    def _turned(self, inputs: Tensor, positions: Tensor) -> Tensor:
        theta = angles(positions, inputs.shape[-1], self.max_wavelength, self.scaling or 1)
        theta = ops.expand_dims(theta, 2) if len(inputs.shape) == 4 else theta
        cos, sin = ops.cast(ops.cos(theta), inputs.dtype), ops.cast(ops.sin(theta), inputs.dtype)
        if self.pairing == "halves":
            x, y = ops.split(inputs, 2, axis=-1)
            cos, sin = ops.concatenate([cos, cos], axis=-1), ops.concatenate([-sin, sin], axis=-1)
            return inputs * cos + ops.concatenate([y, x], axis=-1) * sin
        x, y = inputs[..., 0::2], inputs[..., 1::2]
        pairs = ops.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
        return ops.reshape(pairs, ops.shape(inputs))

    def _arguments(self) -> dict[str, Any]:
        own = (name for name in ("rotated_dim", "scaling") if getattr(self, name))
        return super()._arguments() | serialized(self, "pairing", "max_wavelength", *own)
