"""The two normalizations, over the last axis of a tensor of any rank."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor
from keras_transformer_blocks.layers.parts import as_part, copy_part
from keras_transformer_blocks.layers.trial import position_wise

NORMALIZATIONS = ("layer", "rms")


class Norm(keras.layers.Layer):
    """Computes in float32, where the squares cannot overflow."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight((input_shape[-1],), "ones", name="gamma", autocast=False)

    @position_wise
    def call(self, inputs: Tensor) -> Tensor:
        checks.check_features(self, inputs.shape, self.gamma.shape[0])
        x = ops.cast(inputs, keras.backend.result_type(inputs.dtype, "float32"))
        return ops.cast(self._normalize(x, ops.cast(self.gamma, x.dtype)), self.compute_dtype)

    def _normalize(self, x: Tensor, gamma: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class LayerNorm(Norm):
    """`γ (x − μ) / sqrt(σ² + ε) + β`. Keras's own takes only the rank that it was built for."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.beta = self.add_weight((input_shape[-1],), "zeros", name="beta", autocast=False)

    def _normalize(self, x: Tensor, gamma: Tensor) -> Tensor:
        if _has_kernel():
            return ops.layer_normalization(x, gamma, ops.cast(self.beta, x.dtype), -1, self.epsilon)
        centered = x - _mean(x)
        variance = _mean(ops.square(centered))
        return centered * ops.rsqrt(variance + self.epsilon) * gamma + ops.cast(self.beta, x.dtype)


class RMSNorm(Norm):
    """`γ x / sqrt(mean(x²) + ε)`"""

    def _normalize(self, x: Tensor, gamma: Tensor) -> Tensor:
        if _has_kernel():
            return ops.rms_normalization(x, gamma, -1, self.epsilon)
        return x * ops.rsqrt(_mean(ops.square(x)) + self.epsilon) * gamma


def _has_kernel() -> bool:
    """PyTorch has no compiler to join the formula's steps."""
    return keras.backend.backend() == "torch"


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=-1, keepdims=True)


def new_norm(normalization: Any, epsilon: float, dtype: Any, name: str) -> keras.Layer:
    """One of the `NORMALIZATIONS`, or a copy of a layer."""
    if isinstance(as_part("normalization", normalization, *NORMALIZATIONS), keras.Layer):
        return copy_part(normalization, dtype=dtype, name=name)
    return (RMSNorm if normalization == "rms" else LayerNorm)(epsilon, dtype=dtype, name=name)
