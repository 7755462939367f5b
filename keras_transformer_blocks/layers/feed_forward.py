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
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.dense import Projection, scaled_dense
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.padding import clean_padding


@serializable
class FeedForward(SequenceLayer):
    """`FFN(x) = max(0, x W1 + b1) W2 + b2`, at each position alone.

    Args:
        intermediate_dim: Width between the two projections.
        activation: A Keras activation or its name. "swiglu" and "geglu" add a gate:
            `(silu(x W1 + b1) * (x V + c)) W2 + b2`, or the same with GELU. "gelu_approximate"
            and "geglu_approximate" use GELU's tanh form.
        dropout: Rate of dropout after the activation.
        use_bias: Whether the biases exist.
        initializer_gain: Scales the first weights. Deep stacks set it.

    Call: `(batch, ..., features)` to the same shape. `padding_mask` is as in attention.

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
        initializer_gain: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_dim = checks.check_count("intermediate_dim", intermediate_dim)
        self.activation = get_activation(activation)
        self.dropout = checks.check_rate("dropout", dropout)
        self.use_bias = use_bias
        self.initializer_gain = checks.check_positive("initializer_gain", initializer_gain)

    def build(self, input_shape: Shape) -> None:
        self._width = checks.check_features(self, input_shape)
        inner_shape, gain = (*input_shape[:-1], self.intermediate_dim), self.initializer_gain
        gated = isinstance(self.activation, str)
        activation = GATED_ACTIVATIONS[self.activation] if gated else self.activation
        self.intermediate_dense = scaled_dense(
            self, "intermediate", self._width, self.intermediate_dim, gain, activation
        )
        if isinstance(activation, keras.Layer) and not activation.built:
            activation.build(inner_shape)
        self.linear_dense = (
            scaled_dense(self, "linear", self._width, self.intermediate_dim) if gated else None
        )
        self.output_dense = scaled_dense(self, "output", self.intermediate_dim, self._width, gain)
        self.intermediate_dropout = Dropout(self.dropout, dtype=self.dtype_policy)

    def _projections(self) -> list[Projection]:
        gate = [] if self.linear_dense is None else [self.linear_dense]
        return [self.intermediate_dense, *gate, self.output_dense]

    @takes_keras_masks
    def call(
        self, inputs: Tensor, *, training: bool | None = None, padding_mask: Tensor = None
    ) -> Tensor:
        checks.check_features(self, inputs.shape, self._width)
        inputs = clean_padding(inputs, padding_mask)
        hidden = self.intermediate_dense(inputs)
        if self.linear_dense is not None:
            hidden = hidden * self.linear_dense(inputs)
        return self.output_dense(self.intermediate_dropout(hidden, training=training))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "intermediate_dim": self.intermediate_dim,
            "activation": serialize_activation(self.activation),
            "dropout": self.dropout,
            "use_bias": self.use_bias,
            "initializer_gain": self.initializer_gain,
        }
