"""What the layers share to fit into Keras: registration, implicit masks, and looking at a layer."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor

Shape: TypeAlias = tuple[int | None, ...]

# Saved files name classes by this package and the class name, so neither may change.
serializable = keras.saving.register_keras_serializable(package="keras_transformer_blocks")


class _Reader(keras.layers.Layer):
    """Returns what Keras tells only a layer's `call`."""

    def call(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Any:
        return mask, training

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None


class _MaskWriter(keras.layers.Layer):
    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return ops.copy(inputs)  # or the caller's own tensor would get the mask

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        return previous_mask


@functools.cache
def _helper(kind: type[keras.Layer]) -> keras.Layer:
    return kind(autocast=False, dtype="float32", name="mask")


def told_by_keras(x: Tensor) -> tuple[Tensor, bool | None]:
    """The mask that Keras attached to `x`, and the `training` of the call that is under way."""
    return _helper(_Reader)(x) if ops.is_tensor(x) else (None, None)


def carried_mask(x: Tensor) -> Tensor:
    return told_by_keras(x)[0]


def with_mask(x: Tensor, mask: Tensor) -> Tensor:
    """`x`, carrying this mask to the layers that read it."""
    return x if mask is None else _helper(_MaskWriter)(x, mask=mask)


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that `layer` holds itself. Keras makes this list public only for a model."""
    return keras.Model.layers.fget(layer)


def walk(*layers: keras.Layer) -> Iterator[keras.Layer]:
    """Each of `layers` and of those inside them, once, parents first."""
    inside = (each for layer in layers for each in (layer, *walk(*sublayers(layer))))
    return iter({id(each): each for each in inside}.values())


def parameters_of(method: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The parameters of a method, by name."""
    return _parameters(getattr(method, "__func__", method))


@functools.lru_cache(1024)
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def declared(method: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    """Those `arguments` that `method` names. None leaves a default in place."""
    named = parameters_of(method)
    return {
        name: value
        for name, value in arguments.items()
        if name in named and (value is not None or named[name].default is named[name].empty)
    }


def accepted(part: keras.Layer, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that its `call` names, and tensors for a `**kwargs`, where Keras allows no mix.

    A subclass's `**kwargs` stands for what the `call` of its parent names.
    """
    tensors = {name: each for name, each in arguments.items() if hasattr(each, "shape")}
    own = declared(part.call, **arguments)
    if isinstance(part, keras.Sequential | keras.Function):  # they would drop them
        return own
    for call in (vars(kind)["call"] for kind in type(part).__mro__ if "call" in vars(kind)):
        if not any(each.kind is each.VAR_KEYWORD for each in parameters_of(call).values()):
            return declared(call, **tensors) | own
    return tensors | own


def redefines(layer: keras.Layer, method: str, since: str) -> bool:
    """True if `method` comes from a subclass of the class that last defined the method `since`."""

    def depth(name: str) -> float:
        owners = (index for index, kind in enumerate(type(layer).__mro__) if name in vars(kind))
        return next(owners, math.inf)

    return depth(method) < depth(since)
