"""Adversarial training on the embeddings (Miyato et al. 2017).

A small labeled set has a rare word in almost every text, and a model soon tells the texts apart by
those. Dropout does little against that. But a label that hangs on one weak clue is the easiest to
overturn, so a model that must withstand the worst small shift learns from all of a text.
"""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from keras_transformer_blocks.backend.gradients import gradient_of
from keras_transformer_blocks.backend.tensors import Tensor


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
