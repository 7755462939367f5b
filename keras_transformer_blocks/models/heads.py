"""Heads: from the last stack's features to a model's float32 outputs."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.dense import new_projection
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.normalization import new_norm
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.training.objective import Compiled, Objective
from keras_transformer_blocks.training.token_objective import TokenObjective


class VocabularyHead(BaseModel):
    """A model whose outputs are the logits `features @ embeddingsᵀ + bias`."""

    output_scale = 1.0
    _label_smoothing = 0.0

    def _add_bias(self, wanted: bool, size: int) -> None:
        self.output_vocabulary_size, self.output_bias = size, wanted
        self.head_bias = OutputBias(size, name="output_bias") if wanted else None

    @property
    def output_embedding(self) -> TokenEmbedding:
        return self.embedding

    def _scaled(self, features: Tensor) -> Tensor:
        return features if self.output_scale == 1 else features * self.output_scale

    def _logits(self, features: Tensor) -> Tensor:
        return projector_of(self)(features)

    def _factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Two whose product `hidden @ tableᵀ` is the logits, for the fused loss."""
        hidden, table = self._scaled(features), self.output_embedding.embeddings
        if self.head_bias is None:
            return hidden, table
        # A bias is the weight of a feature that is always 1.
        hidden = ops.concatenate([hidden, ops.ones_like(hidden[..., :1])], axis=-1)
        return hidden, ops.concatenate([table, ops.expand_dims(self.head_bias.bias, 1)], axis=1)

    def _new_objective(self, compiled: Compiled) -> Objective:
        # A model that was trained without smoothing would spend a short run on learning it.
        smoothing = self._label_smoothing if self.fine_tuning_rate is None else 0.0
        size, metrics = self.output_vocabulary_size, ("accuracy", "perplexity")
        return TokenObjective(compiled, size, self.padding_id, smoothing, metrics)


def projector_of(model: VocabularyHead) -> Callable[[Tensor], Tensor]:
    """From features to logits. A search makes it once, for all of its steps."""
    product = model.output_embedding.projector()

    def logits_of(features: Tensor) -> Tensor:
        # Losses need float32, and TF Serving's REST API cannot carry 16-bit floats.
        logits = ops.cast(product(model._scaled(features)), "float32")
        return logits if model.head_bias is None else model.head_bias(logits)

    return logits_of


class OutputBias(keras.layers.Layer):
    """Adds a trained number to each token's logit."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.add(inputs, self.bias)


def hidden_layer(model: BaseModel, activation: Activation, dtype: Any) -> keras.Layer | None:
    """The `head_activation` option: a built layer that keeps the width, or None."""
    if activation is None:
        return None
    function, sizes = get_activation(activation), (model.hidden_dim, model.hidden_dim)
    if isinstance(function, str):
        raise invalid("head_activation", f"cannot be a gated one; got {activation!r}.")
    return new_projection(model.options, "head_hidden", sizes, activation=function, dtype=dtype)


def norm_layer(model: BaseModel, dtype: Any) -> keras.Layer:
    """A built norm of the model's kind."""
    norm = new_norm(model.options.normalization, model.options.epsilon, dtype, "head_norm")
    norm(keras.KerasTensor((None, None, model.hidden_dim)))
    return norm


def activation_config(dense: keras.Layer | None) -> Any:
    return None if dense is None else serialize_activation(dense.activation)
