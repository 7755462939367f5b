"""Low-rank adapters (Hu et al. 2021) on the `Dense` layers of a model's stacks."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_transformer_blocks.backend.tensors import is_float
from keras_transformer_blocks.layers.base import walk

_OF_HEAD = ("kernel", "bias", "gamma", "beta")  # and no scale of a quantized layer


def add_adapters(model: Any, rank: int, spared: Sequence[keras.Layer]) -> None:
    """Freeze all weights but those of the `spared` layers and of the adapters."""
    new = [weight for layer in spared for weight in layer.weights]
    head = {id(weight) for weight in new if weight.name in _OF_HEAD and is_float(weight)}
    for weight in model.weights:
        weight.trainable = id(weight) in head or weight.name.startswith("lora_")
    for layer in _dense_layers(model):
        if not layer.lora_enabled:
            layer.enable_lora(rank)


def wake_adapters(model: Any) -> None:
    """Keras loads the adapter of a stock `Dense` merged, with two factors of 0 and no gradient."""
    for layer in _dense_layers(model):
        first = layer.lora_kernel_a
        if not first.numpy().any():
            first.assign(keras.initializers.HeUniform()(first.shape, first.dtype))


def _dense_layers(model: Any) -> list[keras.Layer]:
    kinds = (keras.layers.Dense, keras.layers.EinsumDense)
    return [each for each in walk(*model.stacks) if isinstance(each, kinds)]
