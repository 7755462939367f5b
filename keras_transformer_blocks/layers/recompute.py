"""Computing a layer's activations again for the gradient, instead of keeping them."""

from collections.abc import Callable

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor


def as_argument(weight: keras.Variable) -> Tensor:
    """For `keras.remat`. Given the variable itself, eager TensorFlow counts its gradient twice."""
    return ops.copy(ops.convert_to_tensor(weight))


def recomputed(layer: keras.Layer, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, which uses the variables of `layer` and each of its dropouts once.

    A bare `keras.remat` would draw new dropout masks in the second pass, and give wrong gradients.
    Here both passes read the seeds as they were beforehand.
    """
    weights, others = layer.trainable_variables, layer.non_trainable_variables
    fixed = [(variable, ops.copy(variable.value)) for variable in others]

    def pure(*tensors: Tensor) -> Tensor:
        given = zip(weights, tensors[len(inputs) :], strict=True)
        with keras.StatelessScope([*given, *fixed]):
            return function(*tensors[: len(inputs)])

    outputs = keras.remat(pure)(*inputs, *map(as_argument, weights))
    for variable, value in fixed:
        if "seed_generator" in variable.path:  # its state is (seed, number of draws)
            variable.assign(value + ops.convert_to_tensor([0, 1], variable.dtype))
    return outputs
