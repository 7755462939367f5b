"""Random bits that depend only on where they are used, not on the order of the draws.

They are int32, or the same bits as uint32 where the device would not compute with int32.
"""

from keras import ops

from keras_transformer_blocks.backend.devices import keeps_int32_on_host
from keras_transformer_blocks.backend.tensors import Tensor, dtype_of, on_tensorflow

_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)  # Wellons's lowbias32


def combine(first: Tensor, second: Tensor) -> Tensor:
    """Evenly spread bits from two integer tensors that broadcast."""
    return _mix(_mix(_bits(first)) ^ _bits(second))


def crossed(first: Tensor, second: Tensor) -> Tensor:
    """A cheaper `combine`, for two of its results. Only the high bits are well spread."""
    return _times(first ^ second, _MULTIPLIERS[1])


def is_above(bits: Tensor, share: Tensor | float) -> Tensor:
    """False for that share of evenly spread bits."""
    lowest = (share - 0.5) * 2.0**32
    if dtype_of(bits) == "uint32":
        return ops.cast(ops.cast(bits, "int32"), "float32") >= lowest
    return bits >= (ops.cast(lowest, "int32") if ops.is_tensor(lowest) else int(lowest))


def uniform(bits: Tensor) -> Tensor:
    """float32 between 0 and 1, and neither."""
    high = _shifted(bits, 9) ^ 2**22
    return (ops.cast(high, "float32") + 0.5) / 2**23


def _bits(x: Tensor) -> Tensor:
    return ops.cast(x, "uint32" if keeps_int32_on_host() else "int32")


def _times(x: Tensor, multiplier: int) -> Tensor:
    is_signed = dtype_of(x) == "int32" and multiplier >= 2**31
    return x * (multiplier - 2**32 * is_signed)


def _shifted(x: Tensor, shift: int) -> Tensor:
    """To the right, with zeros coming in."""
    return (ops.right_shift(x, shift) if on_tensorflow() else x >> shift) & (2 ** (32 - shift) - 1)


def _mix(x: Tensor) -> Tensor:
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        x = _times(x ^ _shifted(x, shift), multiplier)
    return x
