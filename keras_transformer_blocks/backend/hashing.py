"""Random bits that depend only on where they are used, not on the order of the draws."""

from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor

_MULTIPLIERS = (0x7FEB352D, 0x846CA68B - 2**32)  # Wellons's lowbias32, as signed integers


def combine(first: Tensor, second: Tensor) -> Tensor:
    """Evenly spread int32 from two int32 tensors that broadcast."""
    return _mix(ops.bitwise_xor(_mix(first), second))


def crossed(first: Tensor, second: Tensor) -> Tensor:
    """A cheaper `combine`, for two of its results. Only the high bits are well spread."""
    return ops.multiply(ops.bitwise_xor(first, second), _MULTIPLIERS[1])


def _mix(x: Tensor) -> Tensor:
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), 2 ** (32 - shift) - 1)
        x = ops.multiply(ops.bitwise_xor(x, high_bits), multiplier)
    return x
