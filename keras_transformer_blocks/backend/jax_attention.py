"""What JAX's fused attention takes in place of a mask, and Keras's function does not pass on."""

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.tensors import Tensor


def takes_limits() -> bool:
    """True on the backend that has `attend_within`."""
    return keras.backend.backend() == "jax"


def attend_within(
    *heads: Tensor, scale: float, window: int | None = None, key_lengths: Tensor = None
) -> Tensor:
    """As `keras.ops.dot_product_attention`, in a causal `window` or up to each row's length."""
    import jax

    return jax.nn.dot_product_attention(
        *heads,
        scale=scale,
        is_causal=window is not None,
        local_window_size=None if window is None else (window - 1, 0),
        key_value_seq_lengths=key_lengths,
        implementation="cudnn" if has_gpu() else "xla",
    )
