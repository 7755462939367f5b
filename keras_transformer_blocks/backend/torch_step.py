"""A training step on PyTorch."""

from typing import Any

import keras
import torch
from keras import ops

from keras_transformer_blocks.backend.tensors import LossSums


def is_one_process() -> bool:
    """Otherwise Keras's own step sums the gradients of all."""
    return not (torch.distributed.is_available() and torch.distributed.is_initialized())


def minimize(model: keras.Model, loss_sums: LossSums, data: Any, parts: int) -> None:
    """Take the step that the whole batch gives, however it is split into `parts`."""
    weights, counts = model.trainable_weights, []
    for weight in weights:
        weight.value.grad = None
    for index in range(min(parts, len(keras.tree.flatten(data)[0]))):
        part = keras.tree.map_structure(lambda t, i=index: t if t is None else t[i::parts], data)
        total, count = loss_sums(part)
        counts.append(count)
        # Over the first part's count, since the gradients of a sum could overflow float16.
        divisor = ops.where(counts[0] > 0, counts[0], 1.0)
        model.optimizer.scale_loss(total / divisor).backward()
        del total  # which holds the logits
    gradients = [weight.value.grad for weight in weights]
    with torch.no_grad():
        if parts > 1:
            share = ops.divide_no_nan(divisor, sum(counts))
            gradients = [each if each is None else each.mul_(share) for each in gradients]
        model.optimizer.apply(gradients, weights)
