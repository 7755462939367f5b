"""Adversarial training on the embeddings (Miyato et al. 2017).

A small labeled set has a rare word in almost every text, and a model soon tells the texts apart by
those. Dropout does little against that. But a label that hangs on one weak clue is the easiest to
overturn, so a model that must withstand the worst small shift learns from all of a text.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.gradients import gradient_of
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.models.fitting import Pass


def logits_against_adversary(
    model: Any, size: float, inputs: Any, labels: Tensor, how: Pass
) -> Tensor:
    """A classifier's logits under the `worst_shift`, which takes the place of dropout."""

    def logits(shift: Tensor) -> Tensor:
        return model(inputs, training=False, pass_=dataclasses.replace(how, shift=shift))

    ids = inputs["ids"] if isinstance(inputs, dict) else inputs
    vectors, real = model.embedding(ids, checked_=True), ops.not_equal(ids, model.padding_id)
    loss = functools.partial(model.loss, labels)
    return logits(worst_shift(logits, loss, vectors, real, size, model.weights))


def worst_shift(
    logits_of: Callable[[Tensor], Tensor],
    loss_of: Callable[[Tensor], Tensor],
    vectors: Tensor,
    real: Tensor,
    size: float,
    weights: Sequence[keras.Variable] = (),
) -> Tensor:
    """What to add to `(batch, length, width)` vectors: at most `size` times each row's norm.

    `logits_of` takes such a shift and reads `weights`; `loss_of` takes those logits. The shift is
    small while the model is little better than a guess, since a full one would keep it there.
    """

    def loss_and_logits(shift: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits_of(shift)
        return ops.sum(loss_of(logits)), logits

    gradient, logits = gradient_of(loss_and_logits, ops.zeros_like(vectors), weights)
    guess = ops.zeros_like(logits) + ops.mean(logits, axis=0)
    saved = ops.relu(1 - ops.divide_no_nan(ops.mean(loss_of(logits)), ops.mean(loss_of(guess))))
    gradient = ops.cast(gradient, "float32")
    own = ops.where(real[..., None], ops.cast(vectors, "float32"), 0.0)
    shift = ops.divide_no_nan(gradient, _row_norms(gradient)) * size * saved * _row_norms(own)
    return ops.stop_gradient(ops.cast(shift, vectors.dtype))


def _row_norms(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(x), axis=(1, 2), keepdims=True))
