"""The projections inside attention and the feed-forward network."""

from collections.abc import MutableMapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.layers.base import Tensor


class Projection(keras.layers.Dense):
    """A `Dense` of one 2-D product, whose LoRA is cheap and still learns after it was reloaded.

    Keras saves an adapter merged and loads both of its factors as zeros, which get no gradient.
    """

    @property
    def base_kernel(self) -> keras.Variable:
        if not self.lora_enabled:
            return self.kernel
        return next(weight for weight in self.weights if weight.name == "kernel")

    @property
    def adapter(self) -> list[keras.Variable]:
        return [self.lora_kernel_a, self.lora_kernel_b] if self.lora_enabled else []

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # As one matrix. On a CPU, XLA otherwise sums the bias's gradient many times slower.
        x = inputs if len(inputs.shape) == 2 else ops.reshape(inputs, (-1, inputs.shape[-1]))
        outputs = ops.matmul(x, self.base_kernel)
        if self.lora_enabled:
            # `x W + (x A) B`. Keras's `x (W + A B)` needs the gradient of a whole kernel.
            first, second = (ops.cast(factor, self.compute_dtype) for factor in self.adapter)
            outputs += ops.matmul(ops.matmul(x, first) * self._adapter_scale(), second)
        if self.use_bias:
            outputs = ops.add(outputs, self.bias)
        if x is not inputs:
            outputs = ops.reshape(outputs, (*ops.shape(inputs)[:-1], self.units))
        return self.activation(outputs)

    def _adapter_scale(self) -> float:
        return self.lora_alpha / self.lora_rank

    def merged_kernel(self) -> np.ndarray:
        """`W + A B` in float32. Keras's `kernel` would round it to the compute dtype."""
        kernel, first, second = (each.numpy() for each in (self.base_kernel, *self.adapter))
        return kernel + self._adapter_scale() * first @ second

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        if not self.lora_enabled:
            return super().save_own_variables(store)
        for weight in self.weights:
            store[weight.name] = weight

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        if "lora_kernel_a" in store.keys():  # noqa: SIM118
            if not self.lora_enabled:
                rank = store["lora_kernel_a"].shape[1]
                raise ValueError(f"These weights have adapters. Call `enable_lora({rank})` first.")
            for weight in self.weights:
                weight.assign(store[weight.name])
            return
        drawn = [(factor, factor.numpy()) for factor in self.adapter[:1]]
        super().load_own_variables(store)
        for factor, value in drawn:
            factor.assign(value)


def projections_of(layer: keras.Layer) -> list[Projection]:
    """Those of an attention layer or a feed-forward network."""
    return [each for each in vars(layer).values() if isinstance(each, Projection)]


def scaled_dense(
    owner: Any, name: str, inputs: int, outputs: int, gain: float = 1.0, activation: Any = None
) -> keras.Layer:
    """A built `Dense` with the `use_bias` and dtype of `owner`, and Glorot weights times `gain`."""
    # Not EinsumDense: Muon treats only 2-D kernels as matrices.
    dense = Projection(
        outputs,
        activation=activation,
        use_bias=owner.use_bias,
        kernel_initializer=keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform"),
        dtype=owner.dtype_policy,
        name=name,
    )
    dense.build((None, inputs))
    return dense
