"""The loss that draws the vectors of like rows together."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend import strategies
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
        # A row's partner may be on another replica.
        units, own = strategies.all_rows(unit_vectors(y_pred))
        labels, _ = strategies.all_rows(ops.reshape(y_true, (-1, 1)))
        others = ops.not_equal(own[:, None], ops.arange(ops.shape(units)[0])[None])
        is_alike = ops.equal(ops.reshape(y_true, (-1, 1)), ops.transpose(labels))
        partners = ops.cast(is_alike & others, "float32")
        cosines = ops.matmul(ops.take(units, own, axis=0), ops.transpose(units))
        logits = ops.where(others, cosines / _TEMPERATURE, -1e9)
        total = ops.sum(partners * ops.log_softmax(logits), axis=1)
        return -total / ops.maximum(ops.sum(partners, axis=1), 1.0)


def unit_vectors(vectors: Tensor) -> Tensor:
    """Of length 1. A vector of zeros stays so, with a finite gradient."""
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)
