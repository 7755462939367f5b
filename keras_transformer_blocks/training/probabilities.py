"""Giving probabilities to those of Keras's metrics that read them. A model returns logits."""

import inspect
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor

_CROSS_ENTROPY = ("crossentropy", "ce")  # names by which Keras picks one from the shapes


class OnProbabilities(keras.metrics.Metric):
    """The `inner` metric, on the sigmoid or the softmax of the logits, and one-hot labels."""

    def __init__(self, inner: keras.Metric, is_binary: bool) -> None:
        super().__init__(name=inner.name, dtype=inner.dtype)
        self.inner, self.is_binary = inner, is_binary
        if hasattr(inner, "_direction"):  # from which Keras's callbacks take their `mode`
            self._direction = inner._direction

    def update_state(self, labels: Tensor, logits: Tensor, sample_weight: Tensor = None) -> None:
        probabilities = ops.sigmoid(logits) if self.is_binary else ops.softmax(logits)
        takes_numbers = "sparse" in f"{type(self.inner).__name__} {self.name}".lower()
        is_one_hot = len(labels.shape) == len(logits.shape) and labels.shape[-1] != 1
        if not (self.is_binary or takes_numbers or is_one_hot):
            classes = ops.reshape(ops.cast(labels, "int32"), ops.shape(logits)[:-1])
            labels = ops.one_hot(classes, logits.shape[-1])
        self.inner.update_state(labels, probabilities, sample_weight=sample_weight)

    def result(self) -> Any:
        return self.inner.result()

    def reset_state(self) -> None:
        self.inner.reset_state()


def metric_for_logits(identifier: Any, is_binary: bool) -> Any:
    """What `compile(metrics=...)` was given, or a metric that gives it the probabilities it needs.

    With `is_binary`, each logit is a label of its own. Otherwise a row's logits share one softmax.
    """
    if identifier is None or (identifier in ("accuracy", "acc") and not is_binary):
        return identifier
    if identifier in ("accuracy", "acc"):
        return keras.metrics.BinaryAccuracy(identifier, threshold=0.0)
    if identifier in _CROSS_ENTROPY:
        function = keras.losses.get(
            "binary_crossentropy" if is_binary else "categorical_crossentropy"
        )
        return OnProbabilities(keras.metrics.MeanMetricWrapper(function, identifier), is_binary)
    metric = keras.metrics.get(identifier)
    if not _reads_probabilities(metric):
        return identifier
    if not isinstance(metric, keras.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, metric.__name__)
    if isinstance(identifier, str):
        metric.name = identifier
    return OnProbabilities(metric, is_binary)


def _reads_probabilities(metric: Any) -> bool:
    """Judged by its settings. A threshold of 0, or one outside 0 to 1, is meant for logits."""
    if isinstance(metric, keras.Metric):
        kinds: Any = [each for each in type(metric).__mro__ if each.__module__.startswith("keras.")]
        is_users_own = type(metric).update_state is not kinds[0].update_state
        is_users_own = is_users_own or kinds[0] is keras.metrics.MeanMetricWrapper
        settings = {} if is_users_own else kinds[0].get_config(metric)
    elif getattr(metric, "__module__", "").startswith("keras.") and inspect.isfunction(metric):
        settings = {
            name: each.default for name, each in inspect.signature(metric).parameters.items()
        }
    else:
        return False  # a user's own function gets the logits
    if "from_logits" in settings:
        return not settings["from_logits"]
    if "num_thresholds" in settings or isinstance(metric, keras.metrics.KLDivergence):
        return True
    thresholds = settings.get("thresholds", settings.get("threshold", 0))
    return thresholds is None or bool(
        np.any((np.array(thresholds) > 0) & (np.array(thresholds) < 1))
    )
