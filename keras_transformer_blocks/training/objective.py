"""What `compile()` was given as loss and metrics, applied to real tokens only."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.training import distribution
from keras_transformer_blocks.training.loss import TokenCrossEntropy, label_ids, token_weights
from keras_transformer_blocks.training.metrics import (
    TokenMean,
    check_takes_logits,
    get_metric,
    update_metric,
    warn_unless_per_token,
    weighted_sums,
)

_CROSS_ENTROPIES = {
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
}


class Objective:
    """The loss and metrics of one `compile()` call.

    Keras's own handling divides by the padded length and weights batches by their rows, so its
    figures depend on how the same tokens were batched. These do not.
    """

    def __init__(
        self,
        loss: Any,
        loss_weights: Any,
        metrics: Any,
        weighted_metrics: Any,
        padding_id: int,
        default_metrics: Sequence[str] = (),
    ) -> None:
        self.arguments = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
        }
        self.padding_id = padding_id
        self.loss = get_loss(_only(loss, "loss"))
        config = self.loss.get_config() if isinstance(self.loss, keras.Loss) else {}
        self._ignored_label = config.get("ignore_class")
        self.loss_weight = 1.0 if loss_weights is None else _only(loss_weights, "loss_weights")
        self.mean_loss = TokenMean("loss")
        self.metrics = [get_metric(metric, padding_id) for metric in _as_list(metrics)]
        self.weighted_metrics = [
            get_metric(metric, padding_id) for metric in _as_list(weighted_metrics)
        ]
        for metric in self.weighted_metrics:
            if any(metric.name == other.name for other in self.metrics):
                metric.name = f"weighted_{metric.name}"
        # A user's own loss or metric needs the logits, which the fused loss never returns.
        self.can_fuse = (
            type(self.loss) is TokenCrossEntropy and metrics is None and weighted_metrics is None
        )
        if self.can_fuse:
            self.weighted_metrics = [get_metric(name, padding_id) for name in default_metrics]

    def loss_from_logits(
        self, labels: Tensor, logits: Tensor, sample_weight: Tensor, penalties: Sequence[Tensor]
    ) -> Tensor:
        """This replica's share."""
        total, count = self.sums_from_logits(labels, logits, sample_weight, penalties)
        return distribution.share_of_mean(total, count) if is_mean(self.loss) else total

    def sums_from_logits(
        self, labels: Tensor, logits: Tensor, sample_weight: Tensor, penalties: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed."""
        weights = self._weights(labels, logits, sample_weight)
        function = self.loss.call if _reduces_in_keras(self.loss) else self.loss
        values = function(ops.cast(_valid(labels), "float32"), logits)  # floats, as Keras passes
        warn_unless_per_token("loss", values)
        return self._sums(values, weights, penalties)

    def update_metrics(self, labels: Tensor, logits: Tensor, sample_weight: Tensor) -> None:
        for metric in self.metrics:
            update_metric(metric, _valid(labels), logits, self._weights(labels, logits, None))
        for metric in self.weighted_metrics:
            update_metric(
                metric, _valid(labels), logits, self._weights(labels, logits, sample_weight)
            )

    def fused_sums(
        self,
        labels: Tensor,
        hidden: Tensor,
        table: Tensor,
        sample_weight: Tensor,
        penalties: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """`sums_from_logits` and `update_metrics` for the logits `hidden @ tableᵀ`."""
        from keras_transformer_blocks.training.fused_loss import fused_cross_entropy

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

    def without_ignored(self, labels: Tensor) -> Tensor:
        """The labels, with padding in place of the loss's `ignore_class`."""
        if self._ignored_label is None:
            return labels
        return ops.where(ops.equal(labels, self._ignored_label), self.padding_id, labels)

    def _weights(self, labels: Tensor, outputs: Tensor, sample_weight: Tensor) -> Tensor:
        if labels is None:
            raise ValueError(
                "There are no labels. Call `fit(inputs, labels)`, or give a dataset of such pairs."
            )
        if not checks.shapes_match(labels.shape[:2], outputs.shape[:2]):
            raise ValueError(
                f"`labels` must have the shape of `target_ids` (or `ids`), "
                f"{tuple(outputs.shape[:2])}; got {tuple(labels.shape)}."
            )
        return token_weights(self.without_ignored(labels), self.padding_id, sample_weight)

    def _sums(
        self, values: Tensor, weights: Tensor, penalties: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        total, count = weighted_sums(values, weights)
        penalty = sum(ops.sum(ops.cast(penalty, "float32")) for penalty in penalties)
        total = total * self.loss_weight
        if not is_mean(self.loss):
            self.mean_loss.add(total + penalty, 1.0)
            return total + distribution.share_of_mean(penalty * count, count), count
        total = total + penalty * count
        self.mean_loss.add(total, count)
        return total, count


def is_mean(loss: Any) -> bool:
    return getattr(loss, "reduction", None) != "sum"


def get_loss(identifier: Any) -> Any:
    """A Keras loss that takes logits."""
    loss = keras.losses.get(identifier)
    for name, kind in _CROSS_ENTROPIES.items():
        # A bare name or function cannot say `from_logits`, and nothing else can be meant.
        if loss is getattr(keras.losses, name) or identifier == kind.__name__:
            return kind(from_logits=True)
    check_takes_logits(loss)
    return loss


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
        raise ValueError(f"The model has one output, so `{name}` takes one value; got {value!r}.")
    return values[0] if values else None
