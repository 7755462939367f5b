"""The loss that draws the vectors of like rows together."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor, serializable

_TEMPERATURE = 0.05


@serializable
class ContrastiveLoss(keras.losses.Loss):
    """Each row picks, by cosine, among the other rows of its batch those that share its label.

    This is the supervised contrastive loss of Khosla et al. 2020. A row without such a partner
    has a loss of 0.
    """

    def __init__(self, name: str = "contrastive", **kwargs: Any) -> None:
        super().__init__(name=name, **{**kwargs, "dtype": "float32"})

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        units = unit_vectors(y_pred)
        index, labels = ops.arange(ops.shape(units)[0]), ops.reshape(y_true, (-1,))
        others = ops.not_equal(index[:, None], index[None])
        partners = ops.cast(ops.equal(labels[:, None], labels[None]) & others, "float32")
        logits = ops.where(others, ops.matmul(units, ops.transpose(units)) / _TEMPERATURE, -1e9)
        total = ops.sum(partners * ops.log_softmax(logits), axis=1)
        return -total / ops.maximum(ops.sum(partners, axis=1), 1.0)


def unit_vectors(vectors: Tensor) -> Tensor:
    """Of length 1. A vector of zeros stays so, with a finite gradient."""
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)
