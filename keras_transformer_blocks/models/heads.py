"""Heads: from a backbone's vectors to a model's float32 outputs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.products import replacement
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.models.backbones import Hidden
from keras_transformer_blocks.training.contrastive import unit_vectors

POOLINGS = ("mean", "max", "first")


class Head:
    pooling: str | None = None  # if it is set, there is one output a row

    @property
    def new_layers(self) -> Sequence[keras.Layer]:
        """Those that no pretraining fills, and so train beside LoRA's adapters."""
        return ()

    def __call__(self, hidden: Hidden, training: bool | None) -> Tensor:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class VocabularyHead(Head):
    """The logits `hidden @ tableᵀ + bias`."""

    table: keras.Variable  # (vocabulary_size, hidden_dim)
    bias: "OutputBias | None" = None
    scale: float = 1.0
    before: Sequence[keras.Layer] = ()

    @property
    def size(self) -> int:
        return self.table.shape[0]

    def __call__(self, hidden: Hidden, training: bool | None) -> Tensor:
        return self.projector(hidden.states.dtype)(hidden.states)

    def projector(self, dtype: Any) -> Callable[[Tensor], Tensor]:
        """From vectors to logits, with the table transposed once for all of a search's steps.

        A transposing product is slower. A table in blocks would be a little faster with oneDNN,
        but three times as slow without it.
        """
        product = replacement(self.table, transposed=True)
        if product is None:
            product = functools.partial(ops.matmul, x2=ops.transpose(ops.cast(self.table, dtype)))

        def logits_of(states: Tensor) -> Tensor:
            # Losses need float32, and TF Serving's REST API cannot carry 16-bit floats.
            logits = ops.cast(product(self._features(states)), "float32")
            return logits if self.bias is None else self.bias(logits)

        return logits_of

    def factors(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Two whose product `hidden @ tableᵀ` is the logits, for the fused loss."""
        hidden = self._features(states)
        if self.bias is None:
            return hidden, self.table
        # A bias is the weight of a feature that is always 1.
        hidden = ops.concatenate([hidden, ops.ones_like(hidden[..., :1])], axis=-1)
        return hidden, ops.concatenate([self.table, ops.expand_dims(self.bias.bias, 1)], axis=1)

    def _features(self, states: Tensor) -> Tensor:
        for layer in self.before:
            states = layer(states)
        return states if self.scale == 1 else states * self.scale


@dataclasses.dataclass(frozen=True)
class ClassHead(Head):
    """The logits of each token's class or, with pooling, of each row's."""

    hidden_layer: keras.Layer | None
    dropout: keras.Layer
    dense: keras.Layer
    pooling: str | None = None
    norm: keras.Layer | None = None

    @property
    def new_layers(self) -> Sequence[keras.Layer]:
        return [each for each in (self.dense, self.hidden_layer, self.norm) if each is not None]

    def __call__(self, hidden: Hidden, training: bool | None) -> Tensor:
        vectors = _pooled(hidden, self.pooling)
        if self.hidden_layer is not None:
            vectors = self.hidden_layer(vectors)
        if self.norm is not None:
            vectors = self.norm(vectors)
        return self.dense(self.dropout(vectors, training=training))


@dataclasses.dataclass(frozen=True)
class VectorHead(Head):
    pooling: str | None = None
    unit_length: bool = False

    def __call__(self, hidden: Hidden, training: bool | None) -> Tensor:
        vectors = _pooled(hidden, self.pooling)
        return unit_vectors(vectors) if self.unit_length else vectors


def _pooled(hidden: Hidden, pooling: str | None) -> Tensor:
    """In float32. With `pooling`, one vector a row from its real tokens, or zeros without any."""
    states, real = ops.cast(hidden.states, "float32"), ops.expand_dims(hidden.real, -1)
    if pooling is None:
        return states
    if hidden.is_packed:
        raise UsageError("Pooling gives one vector a row, so the rows cannot be packed.")
    if pooling == "max":
        largest = ops.max(ops.where(real, states, -1e30), axis=1)
        return ops.where(ops.any(real, axis=1), largest, 0.0)
    weights = ops.cast(real, "float32")
    if pooling == "first":
        weights *= ops.cast(ops.equal(ops.cumsum(weights, axis=1), 1), "float32")
    return ops.sum(states * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1.0)


class OutputBias(keras.layers.Layer):
    """Adds a trained number to each token's logit."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.add(inputs, self.bias)


def output_bias_layer(wanted: bool, size: int) -> OutputBias | None:
    return OutputBias(size, name="output_bias") if wanted else None


def hidden_layer(width: int, activation: Activation, dtype: Any) -> keras.Layer | None:
    """The `head_activation` option: a built layer that keeps the width, or None."""
    if activation is None:
        return None
    function = get_activation(activation)
    if isinstance(function, str):
        raise invalid("head_activation", f"cannot be a gated one; got {activation!r}.")
    dense = Projection(width, function, dtype=dtype, name="head_hidden")
    dense.build((None, width))
    return dense


def activation_config(dense: keras.Layer | None) -> Any:
    return None if dense is None else serialize_activation(dense.activation)
