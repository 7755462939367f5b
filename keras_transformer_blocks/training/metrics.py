"""Metrics that are means over real tokens, whatever the batching."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.strategies import replicas_of
from keras_transformer_blocks.errors import UsageError, warn
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.training.loss import cross_entropy, label_ids, token_weights
from keras_transformer_blocks.training.probabilities import metric_for_logits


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


def warn_unless_per_token(kind: str, values: Tensor) -> None:
    if len(values.shape) < 2:
        warn(
            f"Your {kind} does not return one value per token, so the model cannot leave out the "
            "padding for it. Return (batch, length), or make sure that it does so itself."
        )


def check_takes_logits(loss_or_metric: Any) -> None:
    if not isinstance(loss_or_metric, keras.Loss | keras.Metric):
        return
    if loss_or_metric.get_config().get("from_logits") is False:
        name = type(loss_or_metric).__name__
        raise UsageError(f"The model returns logits, so give {name} `from_logits=True`.")


def local_value(model: keras.Model, variable: keras.Variable) -> float:
    """A metric's sum, judged by this worker's share. Reading all would wait for the others."""
    if replicas_of(model) == 1:
        return float(variable.numpy())
    strategy = model.distribute_strategy
    shares = strategy.experimental_local_results(variable.value)
    return sum(map(float, shares)) * strategy.num_replicas_in_sync / len(shares)


def accuracy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.equal(ops.cast(ops.argmax(logits, axis=-1), "int32"), label_ids(labels))


class TokenMean(keras.metrics.Metric):
    """The mean of `function(labels, logits)`, or of values that are added directly."""

    def __init__(
        self, name: str, function: Callable[..., Tensor] | None = None, padding_id: int = 0
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.function = function
        self.padding_id = padding_id
        if function in (accuracy, cross_entropy):  # from which Keras's callbacks take their `mode`
            self._direction = "up" if function is accuracy else "down"
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")

    def add(self, total: Tensor, count: Tensor) -> None:
        self.total.assign_add(ops.stop_gradient(total))
        self.count.assign_add(count)

    def update_state(self, labels: Tensor, logits: Tensor, sample_weight: Tensor = None) -> None:
        assert self.function is not None
        values = self.function(labels, logits)
        warn_unless_per_token(f"metric `{self.name}`", values)
        self.add(*weighted_sums(values, token_weights(labels, self.padding_id, sample_weight)))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)


class Perplexity(TokenMean):
    """`exp` of the mean cross-entropy, without label smoothing."""

    def __init__(self, padding_id: int) -> None:
        super().__init__("perplexity", cross_entropy, padding_id)

    def result(self) -> Tensor:
        return ops.exp(super().result())


def get_metric(identifier: Any, padding_id: int) -> keras.Metric:
    """A metric object for whatever `compile(metrics=...)` accepts."""
    if identifier in ("accuracy", "acc"):
        return TokenMean(identifier, accuracy, padding_id)
    if identifier == "perplexity":
        return Perplexity(padding_id)
    # Keras's own would take the logits for probabilities.
    if identifier in ("sparse_categorical_crossentropy", "crossentropy", "ce"):
        return TokenMean(identifier, cross_entropy, padding_id)
    metric = keras.metrics.get(identifier)
    check_takes_logits(metric)
    if isinstance(metric := metric_for_logits(metric, is_binary=False), keras.Metric):
        return metric
    return TokenMean(getattr(metric, "__name__", type(metric).__name__), metric, padding_id)


def update_metric(metric: keras.Metric, labels: Tensor, logits: Tensor, weights: Tensor) -> None:
    if isinstance(getattr(metric, "inner", metric), keras.metrics.Mean):
        # Keras's means divide each row by its padded length, so long batches would count less.
        weights = weights * ops.cast(ops.shape(weights)[1], weights.dtype)
    metric.update_state(labels, logits, sample_weight=weights)
