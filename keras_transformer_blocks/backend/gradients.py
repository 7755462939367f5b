"""A gradient inside a step, for which Keras has no op."""

from collections.abc import Callable, Sequence

import keras

from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow


def gradient_of(
    function: Callable[[Tensor], tuple[Tensor, Tensor]],
    x: Tensor,
    variables: Sequence[keras.Variable],
) -> tuple[Tensor, Tensor]:
    """`function(x)` gives a loss and one more tensor. This gives the loss's gradient, and that one.

    The function reads `variables`, and changes none.
    """
    if on_tensorflow():
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            loss, other = function(x)
        return tape.gradient(loss, x), other
    if keras.backend.backend() == "jax":
        import jax

        # Otherwise the step's own gradient would need second derivatives, which cuDNN lacks.
        with keras.StatelessScope([(v, jax.lax.stop_gradient(v.value)) for v in variables]):
            return jax.grad(function, has_aux=True)(x)
    import torch

    loss, other = function(x.requires_grad_())
    return torch.autograd.grad(loss, x)[0], other.detach()
