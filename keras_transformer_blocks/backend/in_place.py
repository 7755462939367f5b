"""For a large tensor that nothing else reads. PyTorch has no compiler to spare the copies."""

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of


def exp(x: Tensor) -> Tensor:
    return x.exp_() if keras.backend.backend() == "torch" else ops.exp(x)


def subtract_at(x: Tensor, columns: Tensor, amount: float) -> Tensor:
    """In one column of each row of `x`."""
    columns = columns[:, None]
    if keras.backend.backend() == "torch":
        return x.scatter_add_(1, columns.long(), x.new_full(columns.shape, -amount))
    every = ops.arange(x.shape[1], dtype=dtype_of(columns))
    return ops.where(ops.equal(columns, every), x - amount, x)
