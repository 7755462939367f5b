"""One vector for a whole sequence."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.masks import zero_padding

POOLINGS = ("mean", "max", "first", "last")


def pool(x: Tensor, real: Tensor, mode: str) -> Tensor:
    """In float32, from (batch, length, features) and its boolean mask."""
    x = ops.cast(x, "float32")
    if mode == "max":
        x = ops.where(ops.expand_dims(real, -1), x, -1e30)
        largest = ops.max(ops.pad(x, [(0, 0), (0, 1), (0, 0)], constant_values=-1e30), axis=1)
        return ops.where(ops.any(real, axis=1, keepdims=True), largest, 0.0)
    if mode != "mean":
        count = ops.cumsum(ops.cast(real, "float32"), axis=1)
        wanted = 1.0 if mode == "first" else ops.sum(ops.cast(real, "float32"), 1, keepdims=True)
        real = ops.logical_and(real, ops.equal(count, wanted))
    count = ops.sum(ops.cast(real, "float32"), axis=1, keepdims=True)
    return ops.sum(zero_padding(x, real), axis=1) / ops.maximum(count, 1.0)


@serializable
class Pooling(keras.layers.Layer):
    """One vector for each row, from its real positions. A row without any gets zeros, not NaN.

    Args:
        mode: "mean", "max", "first" or "last".

    Call: `(batch, length, features)`, to `(batch, features)`. `padding_mask` is by default the
    mask that the input carries.

    Example:
        >>> x, mask = np.array([[[1.0], [3.0], [9.0]]]), np.array([[True, True, False]])
        >>> ktb.layers.Pooling("mean")(x, padding_mask=mask).numpy()
        array([[2.]], dtype=float32)
    """

    def __init__(self, mode: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = checks.check_choice("mode", mode, POOLINGS)

    def call(self, inputs: Tensor, mask: Tensor = None, *, padding_mask: Tensor = None) -> Tensor:
        mask = mask if padding_mask is None else padding_mask
        checks.check_sequence(self, inputs.shape)
        checks.check_per_token("mask", mask, inputs)
        real = ops.ones(ops.shape(inputs)[:2], "bool") if mask is None else ops.cast(mask, "bool")
        return ops.cast(pool(inputs, real, self.mode), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], checks.check_sequence(self, input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}
