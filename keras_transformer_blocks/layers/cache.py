"""The keys and values that a decoder keeps between steps."""

from typing import NamedTuple

from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.dot_product import KeysValues


class Slots(NamedTuple):
    """One slot for each position that a row has read."""

    blocks: tuple[KeysValues, ...]  # (rows, key heads, slots, head_dim)
    index: Tensor  # (rows, slots): when it was read, as in `Places`
    positions: Tensor  # (rows, slots)
    used: Tensor  # (rows,)


class Past(NamedTuple):
    """What one sequence has read. In a search, each beam has its own."""

    visible: Tensor  # (rows, slots): its own slots, less its padding
    length: Tensor  # (rows,), as are the rest
    max_length: Tensor
    next_position: Tensor


class Context(NamedTuple):
    blocks: tuple[KeysValues, ...]
    padding_mask: Tensor


class Cache(NamedTuple):
    """Every tensor's first axis is the rows, and no step changes a shape.

    What is not a key or a value is an integer or a bool, which no mixed-precision layer casts.
    """

    slots: Slots
    past: Past
    context: Context | tuple[()]
