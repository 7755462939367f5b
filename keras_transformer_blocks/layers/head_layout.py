"""Between a sequence's features and its heads, (batch, heads, length, head_dim)."""

import functools

from keras import ops

from keras_transformer_blocks.backend.devices import transposes_slowly
from keras_transformer_blocks.backend.loops import gather
from keras_transformer_blocks.backend.tensors import Tensor


class HeadLayout:
    """For tokens that are (batch, length, features)."""

    def __init__(self, batch: Tensor | int, length: Tensor | int) -> None:
        self.batch, self.length = batch, length

    @staticmethod
    def of(sequence: Tensor) -> "HeadLayout":
        return HeadLayout(*ops.shape(sequence)[:2])

    def unflatten(self, x: Tensor, head_dim: int) -> Tensor:
        """To (batch, length, heads, head_dim)."""
        return ops.reshape(x, (self.batch, self.length, x.shape[-1] // head_dim, head_dim))

    def to_front(self, x: Tensor) -> Tensor:
        """From that to (batch, heads, length, head_dim)."""
        return ops.transpose(x, (0, 2, 1, 3))

    def concatenate(self, heads: Tensor, count: int, head_dim: int) -> Tensor:
        """All the way back."""
        shape = (self.batch, self.length, count * head_dim)
        return ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), shape)


class MatrixLayout(HeadLayout):
    """For a search's tokens, the rows of one matrix, so that each projection is a single op."""

    def __init__(self, batch: Tensor | int, length: Tensor | int) -> None:
        super().__init__(batch, length)
        self._order = functools.cache(self._new_order)

    def to_front(self, x: Tensor) -> Tensor:
        if not transposes_slowly():
            return super().to_front(x)
        _, _, count, head_dim = x.shape
        return gather(ops.reshape(x, (-1, head_dim)), self._order(count, True))

    def concatenate(self, heads: Tensor, count: int, head_dim: int) -> Tensor:
        if transposes_slowly():
            x = gather(ops.reshape(heads, (-1, head_dim)), self._order(count, False))
        else:
            x = ops.transpose(heads, (0, 2, 1, 3))
        return ops.reshape(x, (-1, count * head_dim))

    def _new_order(self, count: int, to_front: bool) -> Tensor:
        """The indices that swap the axes of length and heads."""
        inner = (self.length, count) if to_front else (count, self.length)
        every = ops.arange(self.batch * self.length * count, dtype="int32")
        return ops.transpose(ops.reshape(every, (self.batch, *inner)), (0, 2, 1))
