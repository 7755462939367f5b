"""Small layers between a stack's output and the logits."""

from typing import Any

import keras

from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.base import Tensor


class OutputBias(keras.layers.Layer):
    """Adds a trained number to each token's logit."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.add(inputs, self.bias)


def hidden_layer(width: int, activation: Activation, dtype: Any) -> keras.Layer | None:
    """The `head_activation` option: a built layer that keeps the width, or None."""
    if activation is None:
        return None
    function = get_activation(activation)
    if isinstance(function, str):
        raise ValueError(f"`head_activation` cannot be a gated one; got {activation!r}.")
    dense = keras.layers.Dense(width, function, dtype=dtype, name="head_hidden")
    dense.build((None, width))
    return dense


def activation_config(dense: keras.Layer | None) -> Any:
    return None if dense is None else serialize_activation(dense.activation)
