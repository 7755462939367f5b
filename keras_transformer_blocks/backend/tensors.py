"""Tensors of whichever backend Keras runs on, and checks of values that may still be unknown."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_transformer_blocks.errors import UsageError

Tensor: TypeAlias = Any
# From a batch, or a part of one, to its summed loss and the count of what was summed
LossSums = Callable[[Any], tuple[Tensor, Tensor]]
_INT32 = np.iinfo("int32")


def on_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"


def check_tensorflow_backend(feature: str) -> None:
    if not on_tensorflow():
        raise UsageError(
            f"{feature} needs Keras's TensorFlow backend, not {keras.backend.backend()}. Set "
            "KERAS_BACKEND=tensorflow; a saved `.keras` file loads on any backend."
        )


def dtype_of(tensor: Tensor) -> str:
    return keras.backend.standardize_dtype(tensor.dtype)


def is_float(tensor: Tensor) -> bool:
    return "float" in dtype_of(tensor)


def as_int32(x: Tensor) -> Tensor:
    """A number outside that range becomes the nearest inside. A cast would wrap it round."""
    x = keras.ops.convert_to_tensor(without_wrapping(x))
    if dtype_of(x) == "int64":
        x = keras.ops.clip(x, _INT32.min, _INT32.max)
    return keras.ops.cast(x, "int32")


def without_wrapping(x: Any) -> Any:
    """The same for a NumPy array, before JAX cuts it to 32 bits. Anything else stays."""
    is_wide = isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.dtype.itemsize == 8
    return x.clip(max(_INT32.min, np.iinfo(x.dtype).min), _INT32.max) if is_wide else x


def is_ragged(value: Any) -> bool:
    """Whether it is a `tf.RaggedTensor`, which a dataset may hand to any backend."""
    return hasattr(value, "row_splits")


def padded(nest: Any, value: float) -> Any:
    """`nest`, with each ragged tensor padded on the right."""
    if not any(map(is_ragged, keras.tree.flatten(nest))):
        return nest
    return keras.tree.map_structure(lambda t: t.to_tensor(value) if is_ragged(t) else t, nest)


def known_values(tensor: Tensor) -> np.ndarray | None:
    """The tensor's values, or None while it is being traced."""
    try:
        return keras.ops.convert_to_numpy(tensor)
    except (TypeError, NotImplementedError, AttributeError):
        return None


def is_traced(tensor: Tensor) -> bool:
    """Whether it stands for values that a compiled graph computes later."""
    if keras.backend.backend() == "jax":
        import jax

        return isinstance(tensor, jax.core.Tracer)
    if on_tensorflow():
        import tensorflow as tf

        return tf.is_symbolic_tensor(tensor)
    return False


def asserted(tensor: Tensor, condition: Tensor, message: str) -> Tensor:
    """`tensor`, after a check of the scalar `condition`. XLA and JAX cannot check in a graph."""
    holds = known_values(condition)
    if holds is not None and not holds:
        raise UsageError(message)
    if holds is not None or not on_tensorflow():
        return tensor
    import tensorflow as tf

    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(tensor)


def asserted_or_nan(tensor: Tensor, condition: Tensor, message: str) -> Tensor:
    """As `asserted`, for floats. Where no check can be made, they become NaN."""
    factor = keras.ops.cast(keras.ops.where(condition, 1.0, float("nan")), tensor.dtype)
    return asserted(tensor, condition, message) * factor


def smaller(first: Tensor | int, second: Tensor | int) -> Tensor | int:
    """Of two sizes. It stays a number if both are, as JAX needs for a shape."""
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return keras.ops.minimum(first, second)


def fresh_seeds(count: Tensor | int) -> Tensor:
    """Random int32. Keras's own generator is a variable, which an export would have to hold."""
    if not on_tensorflow():
        return keras.ops.convert_to_tensor(np.random.randint(2**31 - 1, size=count, dtype="int32"))
    import tensorflow as tf

    return tf.random.uniform([count], maxval=2**31 - 1, dtype=tf.int32)
