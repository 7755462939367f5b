"""The `activation` option: Keras's activations, GELU's tanh form, and the gated ones."""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.base import Tensor, serializable

Activation = str | Callable[..., Any] | None


@serializable
def gelu_approximate(x: Tensor) -> Tensor:
    """The tanh form that GPT-2 and T5 were trained with. Keras has no name for it."""
    return keras.activations.gelu(x, approximate=True)


GATED_ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu", "geglu_approximate": gelu_approximate}


def get_activation(activation: Activation | dict[str, Any]) -> Any:
    """The function, or for a gated activation its name."""
    if _is_gated(activation):
        return activation
    if activation == "gelu_approximate":
        return gelu_approximate
    try:
        return keras.activations.get(activation)
    except (TypeError, ValueError):
        raise invalid(
            "activation",
            "must be a function, the name of a Keras activation such as 'relu' or "
            f"'gelu', or one of {['gelu_approximate', *GATED_ACTIVATIONS]}; got {activation!r}.",
        ) from None


def serialize_activation(activation: Activation) -> Any:
    if activation is gelu_approximate:
        return "gelu_approximate"
    return activation if _is_gated(activation) else keras.activations.serialize(activation)


def _is_gated(activation: Any) -> bool:
    return isinstance(activation, str) and activation in GATED_ACTIVATIONS
