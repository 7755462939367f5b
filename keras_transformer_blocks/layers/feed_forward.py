"""The position-wise feed-forward network."""

from typing import Any

import keras

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import (
    GATED_ACTIVATIONS,
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.dense import ProjectingLayer
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.sequence_layer import Checked, sequence_call
from keras_transformer_blocks.layers.trial import position_wise


@serializable
class FeedForward(ProjectingLayer):
    """`FFN(x) = max(0, x W1 + b1) W2 + b2`, at each position alone.

    Args:
        intermediate_dim: Width between the two projections.
        activation: A Keras activation or its name. "swiglu" and "geglu" add a gate:
            `(silu(x W1 + b1) * (x V + c)) W2 + b2`, or the same with GELU. "gelu_approximate"
            and "geglu_approximate" use GELU's tanh form.
        dropout: Rate of dropout after the activation.
        use_bias, kernel_initializer, kernel_regularizer, initializer_gain: As in attention.

    Call: `(batch, ..., features)` to the same shape. `padding_mask` is as in attention.

    Example:
        >>> ktb.layers.FeedForward(64)(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    _takes_any_rank = True

    def __init__(
        self, intermediate_dim: int, *, activation: Activation = "relu", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_dim = checks.check_count("intermediate_dim", intermediate_dim)
        self.activation = get_activation(activation)

    def build(self, input_shape: Shape) -> None:
        width = self._width = self._check_shape(input_shape)
        inner, gated = self.intermediate_dim, isinstance(self.activation, str)
        activation = GATED_ACTIVATIONS[self.activation] if gated else self.activation
        self.intermediate_dense = self._projection(
            "intermediate", width, inner, scaled=True, activation=activation
        )
        if isinstance(activation, keras.Layer) and not activation.built:
            activation.build((*input_shape[:-1], inner))
        self.linear_dense = self._projection("linear", width, inner) if gated else None
        self.output_dense = self._projection("output", inner, width, scaled=True)
        self.intermediate_dropout = Dropout(self.dropout, dtype=self.dtype_policy, name="dropout")

    @position_wise
    @sequence_call
    def call(
        self,
        inputs: Tensor,
        *,
        training: bool | None = None,
        padding_mask: Tensor = None,
        checked_: Checked | None = None,
    ) -> Tensor:
        hidden = self.intermediate_dense(inputs)
        if self.linear_dense is not None:
            hidden = hidden * self.linear_dense(inputs)
        return self.output_dense(self.intermediate_dropout(hidden, training=training))

    def _arguments(self) -> dict[str, Any]:
        activation = serialize_activation(self.activation)
        own = {"intermediate_dim": self.intermediate_dim, "activation": activation}
        return super()._arguments() | own
