"""Label-smoothed cross-entropy per real token."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend import strategies
from keras_transformer_blocks.backend.tensors import known_values
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable


def label_ids(labels: Tensor) -> Tensor:
    """Labels as (batch, length) integers, also from (batch, length, 1) or one-hot labels."""
    if len(labels.shape) == 3:
        labels = labels[..., 0] if labels.shape[-1] == 1 else ops.argmax(labels, axis=-1)
    return ops.cast(labels, "int32")


def check_labels(labels: Tensor, classes: int) -> None:
    """Refuse a label outside the classes, where the values are known."""
    values = known_values(labels)
    if values is not None and ((values < 0) | (values >= classes)).any():
        raise invalid(
            "labels",
            f"holds an id outside the model's range, which is 0 to {classes - 1}. Its "
            f"lowest and highest are {values.min()} and {values.max()}.",
        )


def token_weights(labels: Tensor, padding_id: int, sample_weight: Tensor = None) -> Tensor:
    """How much each position counts, (batch, length): 0 at padding, else its sample weight."""
    weights = ops.cast(ops.not_equal(label_ids(labels), padding_id), "float32")
    if sample_weight is None:
        return weights
    return weights * ops.reshape(ops.cast(sample_weight, "float32"), (ops.shape(weights)[0], -1))


def cross_entropy(labels: Tensor, logits: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Per position, against `1 - label_smoothing` on the label and the rest spread evenly."""
    log_probabilities = ops.log_softmax(ops.cast(logits, "float32"))
    index = ops.maximum(label_ids(labels), 0)[..., None]  # a negative label is one to ignore
    of_label = ops.take_along_axis(log_probabilities, index, axis=-1)[..., 0]
    if not label_smoothing:
        return -of_label
    of_any = ops.mean(log_probabilities, axis=-1)
    return -(1 - label_smoothing) * of_label - label_smoothing * of_any


@serializable
class TokenCrossEntropy(keras.losses.Loss):
    """Label-smoothed cross-entropy from logits, averaged over the tokens that are not padding.

    Args:
        label_smoothing: The share of probability that is spread evenly over the vocabulary.
        padding_id: The label that does not count. This package's models use their own.

    Call: labels `(batch, length)` and logits `(batch, length, vocabulary_size)` to a scalar.

    Example:
        >>> loss = ktb.training.TokenCrossEntropy()
        >>> round(float(loss(np.array([[3, 4, 0, 0]]), np.zeros((1, 4, 8)))), 3)
        2.079
    """

    def __init__(
        self,
        label_smoothing: float = 0.1,
        *,
        padding_id: int = 0,
        name: str = "token_cross_entropy",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.label_smoothing = checks.check_rate("label_smoothing", label_smoothing)
        self.padding_id = int(padding_id)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(y_true, y_pred, self.label_smoothing)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Keras's own reduction divides by the padded size.
        y_true = ops.convert_to_tensor(y_true)
        weights = token_weights(y_true, self.padding_id, sample_weight)
        return strategies.share_of_mean(
            ops.sum(self.call(y_true, y_pred) * weights), ops.sum(weights)
        )

    def get_config(self) -> dict[str, Any]:
        return {
            "label_smoothing": self.label_smoothing,
            "padding_id": self.padding_id,
            "name": self.name,
        }
