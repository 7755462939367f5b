"""The output projection and the cross-entropy as one function with its own gradient.

The logits are by far the largest tensor of a training step. Written this way, the step passes
over them fewer times and keeps no one-hot tensor. `loss.cross_entropy` is the plain path.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_transformer_blocks.backend import in_place
from keras_transformer_blocks.backend.devices import for_device, has_gpu
from keras_transformer_blocks.backend.loops import gather, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor, dtype_of


class FusedLoss(NamedTuple):
    """Each field has one value per token. Only `smoothed` has a gradient."""

    smoothed: Tensor
    unsmoothed: Tensor
    correct: Tensor


def fused_cross_entropy(
    hidden: Tensor, table: Tensor, labels: Tensor, label_smoothing: float
) -> FusedLoss:
    """The loss of the logits `hidden @ tableᵀ`, for (tokens, width) and (vocabulary, width)."""
    labels = for_device(labels)

    @ops.custom_gradient
    def losses(hidden: Tensor, table: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        logits = _float32(ops.matmul(hidden, ops.transpose(table)))
        largest, label_logit = ops.max(logits, axis=1), gather_by_row(logits, labels[:, None])[:, 0]
        logits -= largest[:, None]
        exponentials = in_place.exp(logits)
        normalizer = ops.sum(exponentials, axis=1)

        mean_logit = ops.sum(_float32(hidden) * ops.mean(_float32(table), axis=0), axis=1)
        unsmoothed = largest + ops.log(normalizer) - label_logit
        smoothed = unsmoothed + label_smoothing * (label_logit - mean_logit)
        # Where all logits are equal, every label is a maximum and none is a prediction.
        correct = _float32((label_logit >= largest) & (normalizer < table.shape[0]))

        def gradient(*arguments: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor]:
            weights = (arguments[0] if upstream is None else upstream)[0][:, None]  # as PyTorch has
            is_split = dtype_of(hidden) == "float32" and not has_gpu()
            return (_split_gradients if is_split else _gradients)(
                hidden, table, labels, label_smoothing, exponentials, normalizer[:, None], weights
            )

        return ops.stack([smoothed, unsmoothed, correct]), gradient

    return FusedLoss(*ops.unstack(losses(hidden, table), 3))


def _gradients(
    hidden: Tensor,
    table: Tensor,
    labels: Tensor,
    smoothing: float,
    exponentials: Tensor,
    normalizer: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor]:
    """`d loss / d logits = softmax - target`, rounded to 16 bits only after the two cancel."""
    errors = exponentials / normalizer
    errors -= smoothing / table.shape[0]
    errors = in_place.subtract_at(errors, labels, 1 - smoothing)
    errors *= weights
    errors = ops.cast(errors, hidden.dtype)
    return ops.matmul(errors, table), ops.matmul(ops.transpose(errors), hidden)


def _split_gradients(
    hidden: Tensor,
    table: Tensor,
    labels: Tensor,
    smoothing: float,
    exponentials: Tensor,
    normalizer: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor]:
    """For a CPU: softmax and target are multiplied out apart, with no new pass over the logits."""
    size, weighted = table.shape[0], hidden * weights
    target_row = (1 - smoothing) * gather(table, labels) + smoothing * ops.mean(table, axis=0)
    for_hidden = (ops.matmul(exponentials, table) / normalizer - target_row) * weights
    # XLA's product with a transposed left side is half as fast, so the narrow side is turned.
    scaled = ops.transpose(weighted) / ops.transpose(normalizer)
    for_table = ops.transpose(ops.matmul(scaled, exponentials))
    for_table -= (1 - smoothing) * ops.segment_sum(weighted, labels, size)
    return for_hidden, for_table - smoothing / size * ops.sum(weighted, axis=0)


def _float32(tensor: Tensor) -> Tensor:
    return ops.cast(tensor, "float32")
