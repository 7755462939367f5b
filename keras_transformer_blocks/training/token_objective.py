"""The objective of a model with an output for each token: only real tokens count."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend import strategies
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.errors import UsageError, invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.training.fused_loss import fused_cross_entropy
from keras_transformer_blocks.training.loss import TokenCrossEntropy, label_ids, token_weights
from keras_transformer_blocks.training.metrics import (
    TokenMean,
    get_metric,
    update_metric,
    warn_unless_per_token,
    weighted_sums,
)
from keras_transformer_blocks.training.objective import Compiled, Objective, get_loss


class TokenObjective(Objective):
    """Keras's own handling divides by the padded length and weights batches by their rows, so its
    figures depend on how the same tokens were batched. These do not."""

    def __init__(
        self,
        compiled: Compiled,
        classes: int,
        ignored_label: int,
        label_smoothing: float = 0.0,
        default_metrics: Sequence[str] = ("accuracy",),
        counted: Callable[[Any, Tensor], Tensor] | None = None,
    ) -> None:
        """`counted(inputs, labels)` puts `ignored_label` wherever the inputs say so."""
        loss, loss_weights, metrics, weighted_metrics = compiled
        self._classes, self.ignored_label, self._counted_labels = classes, ignored_label, counted
        if loss is None:
            loss = TokenCrossEntropy(label_smoothing, padding_id=ignored_label)
        self.to_store = compiled._replace(loss=loss)
        self.loss = get_loss(_only(loss, "loss"))
        config = self.loss.get_config() if isinstance(self.loss, keras.Loss) else {}
        self._ignore_class = config.get("ignore_class")
        self.loss_weight = 1.0 if loss_weights is None else _only(loss_weights, "loss_weights")
        self.mean_loss = TokenMean("loss")
        self.metrics = [get_metric(each, ignored_label) for each in _as_list(metrics)]
        self.weighted_metrics = [
            get_metric(each, ignored_label) for each in _as_list(weighted_metrics)
        ]
        for metric in self.weighted_metrics:
            if any(metric.name == other.name for other in self.metrics):
                metric.name = f"weighted_{metric.name}"
        # A user's own loss or metric needs the logits, which the fused loss never returns.
        self.can_fuse = (
            type(self.loss) is TokenCrossEntropy and metrics is None and weighted_metrics is None
        )
        if self.can_fuse:
            self.weighted_metrics = [get_metric(name, ignored_label) for name in default_metrics]
        # This objective updates the metrics. Keras holds them too, because its callbacks look only
        # there for whether `val_accuracy` should rise or fall.
        self.for_keras = Compiled(metrics=[*self.metrics, *self.weighted_metrics] or None)

    def attach(self, model: keras.Model, keras_metrics: list[keras.Metric]) -> None:
        """After Keras has compiled the model with `for_keras`."""
        model.loss = self.loss
        if self.for_keras.metrics is not None:
            shapes = ((None, None), (None, None, None))
            keras_metrics[1].build(*map(keras.KerasTensor, shapes))

    def sums(
        self, model: keras.Model, x: Any, y: Tensor, logits: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        model.compute_metrics(x, y, ops.stop_gradient(logits), weights)
        return self.loss_sums(x, y, logits, weights, model.losses)

    def id_labels(self, x: Any, y: Tensor) -> list[tuple[str, Tensor, int]]:
        if y is None:
            return []
        y = self._without_ignore_class(self._counted(x, y))
        return [("labels", ops.where(ops.equal(y, self.ignored_label), 0, y), self._classes)]

    def class_weights(self, class_weight: Any) -> np.ndarray:
        """Keras would take a row of labels for one one-hot label."""
        table, count = np.ones(self._classes, "float32"), self._classes
        if not isinstance(class_weight, Mapping):
            raise invalid(
                "class_weight", f"must map each class to its weight; got {class_weight!r}."
            )
        for label, weight in class_weight.items():
            if not str(label).isdecimal() or int(label) >= count:
                raise invalid(
                    "class_weight", f"has the key {label!r}, but classes run from 0 to {count - 1}."
                )
            table[int(label)] = weight
        return table

    def _counted(self, x: Any, y: Tensor) -> Tensor:
        counted = self._counted_labels
        return y if counted is None or x is None or y is None else counted(x, y)

    def loss_sums(
        self, x: Any, y: Tensor, logits: Tensor, sample_weight: Tensor, penalties: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed."""
        labels = self._counted(x, y)
        weights = self._weights(labels, logits, sample_weight)
        function = self.loss.call if _reduces_in_keras(self.loss) else self.loss
        values = function(ops.cast(_valid(labels), "float32"), logits)  # floats, as Keras passes
        warn_unless_per_token("loss", values)
        return self._sums(values, weights, penalties)

    def update_metrics(self, x: Any, y: Tensor, logits: Tensor, sample_weight: Tensor) -> None:
        labels = self._counted(x, y)
        for metrics, given in ((self.metrics, None), (self.weighted_metrics, sample_weight)):
            for metric in metrics:
                update_metric(metric, _valid(labels), logits, self._weights(labels, logits, given))

    def fused_sums(
        self,
        labels: Tensor,
        hidden: Tensor,
        table: Tensor,
        sample_weight: Tensor,
        penalties: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """`loss_sums` and `update_metrics` for the logits `hidden @ tableᵀ`."""
        weights = ops.reshape(self._weights(labels, hidden, sample_weight), (1, -1))
        fused = fused_cross_entropy(
            ops.reshape(hidden, (-1, hidden.shape[-1])),
            ops.cast(table, hidden.dtype),
            ops.reshape(label_ids(labels), (-1,)),
            self.loss.label_smoothing,
        )
        mean_accuracy, perplexity = self.weighted_metrics
        mean_accuracy.add(*weighted_sums(fused.correct[None], weights))
        perplexity.add(*weighted_sums(fused.unsmoothed[None], weights))
        return self._sums(fused.smoothed[None], weights, penalties)

    def _without_ignore_class(self, labels: Tensor) -> Tensor:
        """The labels, with padding in place of the loss's `ignore_class`."""
        if self._ignore_class is None:
            return labels
        return ops.where(ops.equal(labels, self._ignore_class), self.ignored_label, labels)

    def _weights(self, labels: Tensor, outputs: Tensor, sample_weight: Tensor) -> Tensor:
        if labels is None:
            raise UsageError(
                "There are no labels. Call `fit(inputs, labels)`, or give a dataset of such pairs."
            )
        if not checks.shapes_match(labels.shape[:2], outputs.shape[:2]):
            raise invalid(
                "labels",
                f"must have the shape of `target_ids` (or `ids`), "
                f"{tuple(outputs.shape[:2])}; got {tuple(labels.shape)}.",
            )
        return token_weights(self._without_ignore_class(labels), self.ignored_label, sample_weight)

    def _sums(
        self, values: Tensor, weights: Tensor, penalties: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        total, count = weighted_sums(values, weights)
        penalty = sum(ops.sum(ops.cast(penalty, "float32")) for penalty in penalties)
        total = total * self.loss_weight
        if not self.is_mean:
            self.mean_loss.add(total + penalty, 1.0)
            return total + strategies.share_of_mean(penalty * count, count), count
        total = total + penalty * count
        self.mean_loss.add(total, count)
        return total, count


def _valid(labels: Tensor) -> Tensor:
    """Negative labels have no weight, but Keras's losses refuse them all the same."""
    return ops.maximum(labels, 0)


def _reduces_in_keras(loss: Any) -> bool:
    """Whether `loss.call` gives the values, rather than an overridden `__call__`."""
    return isinstance(loss, TokenCrossEntropy) or (
        isinstance(loss, keras.Loss) and type(loss).__call__ is keras.Loss.__call__
    )


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else keras.tree.flatten(value)


def _only(value: Any, name: str) -> Any:
    values = _as_list(value)
    if len(values) > 1:
        raise mistake(
            name, f"The model has one output, so `{name}` takes one value; got {value!r}."
        )
    return values[0] if values else None
