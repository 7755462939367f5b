"""Compiling a function that reads a model's variables, once for as many calls as possible."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np

from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow

# From a nest of tensors, and whole numbers that decide shapes, to a nest of tensors
Function = Callable[[Any, Mapping[str, Any]], Any]
Plain = TypeVar("Plain", bound=Callable[..., Any])


def compiled(function: Function, variables: Sequence[keras.Variable]) -> Function:
    """For inference. The result sees new values of `variables`, but no other change.

    TensorFlow traces it once, for any sizes and any first two axes. JAX compiles it for each set of
    sizes and shapes. PyTorch runs it as it is.
    """
    if on_tensorflow():
        return _for_tensorflow(function)
    return _for_jax(function, variables) if keras.backend.backend() == "jax" else function


def keras_allows_xla(model: keras.Model) -> bool:
    """Not with a layer that lacks `supports_jit`, on Apple's GPU, or with deterministic ops.

    Keras tells that only by declining to turn XLA on.
    """
    asked = model.jit_compile
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.jit_compile = True
    is_allowed, model.jit_compile = model.jit_compile, asked
    return is_allowed


def without_autograph(function: Plain) -> Plain:
    """Inside a user's `tf.function`, AutoGraph would spend seconds on rewriting it, to no end."""
    if not on_tensorflow():
        return function
    import tensorflow as tf

    return tf.autograph.experimental.do_not_convert(function)


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """A trace makes millions of objects that stay, and Python would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def for_inference(function: Callable[[], Any]) -> Any:
    """`function()`, of which PyTorch keeps no record for gradients."""
    if keras.backend.backend() != "torch":
        return function()
    import torch

    with torch.no_grad():
        return function()


def ask_host(question: Callable[..., bool], *tensors: Tensor) -> Tensor:
    """`question` of the tensors' values, in Python, also from inside a compiled function."""

    def answer(*values: Any) -> np.bool_:
        return np.bool_(question(*values))

    if on_tensorflow():
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(answer, tensors, tf.bool), ())
    if keras.backend.backend() == "jax":
        import jax

        return jax.pure_callback(answer, jax.ShapeDtypeStruct((), bool), *tensors)
    return keras.ops.convert_to_tensor(question(*map(keras.ops.convert_to_numpy, tensors)))


def _for_tensorflow(function: Function) -> Function:
    import tensorflow as tf

    graphs: dict[str, Any] = {}

    def spec(tensor: tf.Tensor) -> tf.TensorSpec:
        shape = [None if axis < 2 else size for axis, size in enumerate(tensor.shape)]
        return tf.TensorSpec(shape, tensor.dtype)

    def run(tensors: Any, sizes: Mapping[str, Any]) -> Any:
        arguments = tf.nest.map_structure(tf.convert_to_tensor, (tensors, dict(sizes)))
        specs = tf.nest.map_structure(spec, arguments)
        if str(specs) not in graphs:
            graphs[str(specs)] = tf.function(function, input_signature=specs, autograph=False)
        return graphs[str(specs)](*arguments)

    return run


def _for_jax(function: Function, variables: Sequence[keras.Variable]) -> Function:
    import jax

    def pure(values: list[Any], tensors: Any, sizes: tuple[tuple[str, int], ...]) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(tensors, dict(sizes))

    jitted = jax.jit(pure, static_argnums=2)
    return lambda tensors, sizes: jitted(
        [variable.value for variable in variables], tensors, tuple(sizes.items())
    )
