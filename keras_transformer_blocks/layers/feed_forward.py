"""The position-wise feed-forward network."""

from typing import Any

import keras

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import SequenceLayer, Shape, Tensor, serializable
from keras_transformer_blocks.layers.options import Activation, get_activation


@serializable
class FeedForward(SequenceLayer):
    """`FFN(x) = max(0, x W1 + b1) W2 + b2`, at each position alone.

    Args:
        intermediate_dim: Width between the two projections.
        activation: A Keras activation or its name.
        dropout: Rate of dropout after the activation.
        use_bias: Whether `b1` and `b2` exist.

    Call: `(batch, ..., features)` to the same shape.

    Example:
        >>> ktb.layers.FeedForward(64)(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self,
        intermediate_dim: int,
        *,
        activation: Activation = "relu",
        dropout: float = 0.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_dim = checks.check_count("intermediate_dim", intermediate_dim)
        self.activation = get_activation(activation)
        self.dropout = checks.check_rate("dropout", dropout)
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        self._width = checks.check_features(self, input_shape)
        shared = {"use_bias": self.use_bias, "dtype": self.dtype_policy}
        self.intermediate_dense = keras.layers.Dense(
            self.intermediate_dim, activation=self.activation, name="intermediate", **shared
        )
        self.output_dense = keras.layers.Dense(self._width, name="output", **shared)
        self.intermediate_dropout = keras.layers.Dropout(self.dropout, dtype=self.dtype_policy)
        self.intermediate_dense.build((None, self._width))
        self.output_dense.build((None, self.intermediate_dim))

    def call(self, inputs: Tensor, *, training: bool | None = None) -> Tensor:
        checks.check_features(self, inputs.shape, self._width)
        hidden = self.intermediate_dense(inputs)
        return self.output_dense(self.intermediate_dropout(hidden, training=training))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "intermediate_dim": self.intermediate_dim,
            "activation": keras.activations.serialize(self.activation),
            "dropout": self.dropout,
            "use_bias": self.use_bias,
        }
