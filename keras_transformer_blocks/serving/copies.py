"""A copy of a model that an export may change, and that shares the model's weights."""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer_blocks.layers.base import walk


def changed_copy(model: keras.Layer, change: Callable[[keras.Layer], dict[str, Any]]) -> Any:
    """`model` with copies of the layers for which `change` returns attributes, and of their owners.

    It needs no `get_config`, and leaves the model as it is, also for another thread.
    """
    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, keras.Layer):
            return copied_layer(value) if value.built and any(map(change, walk(value))) else value
        if isinstance(value, dict):
            return (
                {name: copied(each) for name, each in value.items()}
                if _holds_a_layer(value)
                else value
            )
        if isinstance(value, tuple) and not hasattr(value, "_fields") and _holds_a_layer(value):
            return tuple(map(copied, value))
        return list(map(copied, value)) if isinstance(value, list) else value

    def copied_layer(layer: Any) -> Any:
        copy = copies[id(layer)] = object.__new__(type(layer))
        vars(copy).update({name: copied(value) for name, value in vars(layer).items()})
        # A functional model runs a graph of the old layers. A user's own `call` has to stay.
        if isinstance(layer, keras.Function) and layer.call.__module__.startswith("keras."):
            vars(copy)["call"] = keras.models.clone_model(layer, clone_function=copied).call
        vars(copy).update(change(layer), __wrapped__=layer)
        return copy

    return copied(model)


def _holds_a_layer(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_a_layer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, keras.Layer)
