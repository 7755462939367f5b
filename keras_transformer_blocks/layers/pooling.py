"""One vector for a whole sequence."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.masks import as_bool, zero_padding

POOLINGS = ("mean", "max", "first", "last", "attention")
_LOWEST = -1e30


@serializable
class Pooling(keras.layers.Layer):
    """One vector for each row, from its real positions. A row without any gets zeros, not NaN.

    Args:
        mode: "mean", "max", "first", "last", or "attention": a mean with the weights
            `softmax(x · kernel)`, whose trained vector starts at zero.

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

    def build(self, input_shape: Shape) -> None:
        width = checks.check_sequence(self, input_shape)
        self._width = width if self.mode == "attention" else None
        if self.mode == "attention":
            self.kernel = self.add_weight((width,), "zeros", name="kernel", autocast=False)

    def call(self, inputs: Tensor, mask: Tensor = None, *, padding_mask: Tensor = None) -> Tensor:
        mask = mask if padding_mask is None else padding_mask
        checks.check_sequence(self, inputs.shape, self._width)
        checks.check_per_token("mask", mask, inputs)
        mask = ops.ones(ops.shape(inputs)[:2], "bool") if mask is None else mask
        real, inputs = as_bool("mask" if padding_mask is None else "padding_mask", mask, inputs)
        x = zero_padding(ops.cast(inputs, "float32"), real)
        if self.mode == "max":
            return ops.cast(_largest(x, real), self.compute_dtype)
        weights = ops.expand_dims(self._weights(x, real), -1)
        mean = ops.sum(x * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1.0)
        return ops.cast(mean, self.compute_dtype)

    def _weights(self, x: Tensor, real: Tensor) -> Tensor:
        """For each position, from 0 to 1. A row's largest is 1, unless it is all padding."""
        weights = ops.cast(real, "float32")
        if self.mode == "attention":
            logits = ops.sum(x * self.kernel, axis=-1, keepdims=True)
            logits -= ops.stop_gradient(ops.expand_dims(_largest(logits, real), 1))
            return weights * ops.exp(ops.squeeze(zero_padding(logits, real), -1))
        if self.mode == "mean":
            return weights
        wanted = 1.0 if self.mode == "first" else ops.sum(weights, axis=1, keepdims=True)
        return weights * ops.cast(ops.equal(ops.cumsum(weights, axis=1), wanted), "float32")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], checks.check_sequence(self, input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}


def _largest(x: Tensor, real: Tensor) -> Tensor:
    """Of each feature, over a row's real positions; or zero."""
    x = ops.where(ops.expand_dims(real, -1), x, _LOWEST)
    largest = ops.max(ops.pad(x, [(0, 0), (0, 1), (0, 0)], constant_values=_LOWEST), axis=1)
    return ops.where(ops.any(real, axis=1, keepdims=True), largest, 0.0)
