"""Metrics that are means over real tokens, whatever the batching."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.training.loss import cross_entropy, label_ids


def weighted_sums(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The numerator and denominator of a weighted mean, for weights of (batch, length).

    `values` may be per token, per row, or one mean for the batch.
    """
    values = ops.cast(values, "float32")
    if len(values.shape) == 1:
        weights = ops.max(weights, axis=1)
    elif len(values.shape) == 3:
        values = ops.mean(values, axis=-1)
    # Not a bare product: a user's function may be infinite at padding.
    return ops.sum(ops.where(ops.equal(weights, 0), 0.0, values * weights)), ops.sum(weights)


def accuracy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.equal(ops.cast(ops.argmax(logits, axis=-1), "int32"), label_ids(labels))


class TokenMean(keras.metrics.Metric):
    """The mean of `function(labels, logits)`, or of values that are added directly."""

    def __init__(self, name: str, function: Callable[..., Tensor] | None = None) -> None:
        super().__init__(name=name, dtype="float32")
        self.function = function
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")

    def add(self, total: Tensor, count: Tensor) -> None:
        self.total.assign_add(ops.stop_gradient(total))
        self.count.assign_add(count)

    def update_state(self, labels: Tensor, logits: Tensor, sample_weight: Tensor) -> None:
        assert self.function is not None
        self.add(*weighted_sums(self.function(labels, logits), sample_weight))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)


class Perplexity(TokenMean):
    """`exp` of the mean cross-entropy, without label smoothing."""

    def __init__(self) -> None:
        super().__init__("perplexity", cross_entropy)

    def result(self) -> Tensor:
        return ops.exp(super().result())


def get_metric(identifier: Any) -> keras.Metric:
    """A metric object for whatever `compile(metrics=...)` accepts."""
    if identifier in ("accuracy", "acc"):
        return TokenMean(identifier, accuracy)
    if identifier == "perplexity":
        return Perplexity()
    if identifier in ("sparse_categorical_crossentropy", "crossentropy", "ce"):
        return TokenMean(identifier, cross_entropy)  # Keras's would take logits for probabilities
    metric = keras.metrics.get(identifier)
    if isinstance(metric, keras.Metric):
        return metric
    return TokenMean(getattr(metric, "__name__", type(metric).__name__), metric)


def update_metric(metric: keras.Metric, labels: Tensor, logits: Tensor, weights: Tensor) -> None:
    if isinstance(metric, keras.metrics.Mean):
        # Keras's means divide each row by its padded length, so long batches would count less.
        weights = weights * ops.cast(ops.shape(weights)[1], weights.dtype)
    metric.update_state(labels, logits, sample_weight=weights)
