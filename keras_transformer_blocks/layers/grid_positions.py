"""Positions on a grid of patches, as float32 that broadcasts to `(batch, *grid, features)`.

`real` is `(batch, *grid, 1)`, or None. A row's positions span its own real patches, so that they
do not depend on how far it was padded.
"""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.masks import count_from_first_real
from keras_transformer_blocks.layers.positions import sinusoids

_CUBIC = -0.75  # the slope of Keys's kernel, as in PyTorch, whose tables most checkpoints hold


def sinusoidal(width: int, grid: Sequence[Any], real: Tensor) -> Tensor:
    """The paper's sines and cosines for each axis, side by side, and zeros for what is left."""
    rank, total = len(grid), ops.zeros((), "float32")
    share = width if rank == 1 else width // (2 * rank) * 2
    for axis in range(rank):
        own = sinusoids(_places(grid, real, axis)[0], share, 10000.0, "interleaved")
        own = ops.pad(own, [(0, 0), (0, 0), (axis * share, width - (axis + 1) * share)])
        sizes = [grid[axis] if each == axis else 1 for each in range(rank)]
        total = total + ops.reshape(own, (-1, *sizes, width))
    return total


def learned(table: Tensor, grid: Sequence[Any], real: Tensor) -> Tensor:
    """`table`, resized to the grid by cubic interpolation along each axis."""
    x = ops.expand_dims(table, 0)
    for axis, size in enumerate(table.shape[:-1]):
        if real is None and isinstance(grid[axis], int) and grid[axis] == size:
            continue
        lines = ops.moveaxis(x, axis + 1, 1)
        rows, _, *rest = ops.shape(lines)
        weights = _cubic_weights(*_places(grid, real, axis), size)
        lines = ops.matmul(weights, ops.reshape(lines, (rows, size, -1)))
        x = ops.moveaxis(ops.reshape(lines, (-1, grid[axis], *rest)), 1, axis + 1)
    return x


def _places(grid: Sequence[Any], real: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Along one axis, each patch's place `(batch or 1, size)`, and how many places a row has."""
    if real is None:
        places = ops.expand_dims(ops.arange(grid[axis], dtype="int32"), 0)
        return places, ops.max(places, 1, keepdims=True) + 1
    real = ops.any(real, [each for each in range(1, len(grid) + 2) if each != axis + 1])
    places = count_from_first_real(real, real)
    return places, ops.max(ops.where(real, places, 0), 1, keepdims=True) + 1


def _cubic_weights(places: Tensor, count: Tensor, size: int) -> Tensor:
    """`(batch or 1, new size, size)`. Keras's own resizing differs from backend to backend."""
    centers = (ops.cast(places, "float32") + 0.5) * size / ops.cast(count, "float32") - 0.5
    centers = ops.expand_dims(centers, -1)
    neighbours = ops.floor(centers) + ops.arange(-1, 3, dtype="float32")
    d = ops.abs(centers - neighbours)
    near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
    far = _CUBIC * (((d - 5) * d + 8) * d - 4)
    picks = ops.one_hot(ops.cast(ops.clip(neighbours, 0, size - 1), "int32"), size, dtype="float32")
    return ops.sum(ops.expand_dims(ops.where(d <= 1, near, far), -1) * picks, axis=2)
