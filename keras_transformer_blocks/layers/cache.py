"""What a decoder keeps between steps, and where a step's new positions stand in it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import gather, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.masks import Places, columns, count_from_first_real
from keras_transformer_blocks.layers.sequence_layer import Checked


class KVBuffer(NamedTuple):
    """A self-attention's entry. Both are (rows, key heads, slots, head_dim)."""

    keys: Tensor
    values: Tensor


class ContextKV(NamedTuple):
    """A cross-attention's entry: its projections of the context, which no step changes."""

    keys: Tensor
    values: Tensor


class Slots(NamedTuple):
    """One slot for each position that a row has read."""

    index: Tensor  # (rows, slots): when it was read, as in `Places`
    positions: Tensor  # (rows, slots)
    used: Tensor  # (rows,)


class Past(NamedTuple):
    """What one sequence has read."""

    visible: Tensor  # (rows, slots): its own slots, less its padding
    length: Tensor  # (rows,), as are the rest
    max_length: Tensor
    next_position: Tensor

    def after(self, is_new: Tensor, length: Tensor | int) -> "Past":
        return self._replace(visible=self.visible | is_new, length=self.length + length)


class HeadLayout:
    """Between (batch, length, features) and the heads, (batch, heads, length, head_dim).

    With an `output_length`, the way back leads to more rows, of that length.
    """

    def __init__(
        self, batch: Tensor | int, length: Tensor | int, output_length: Any = None
    ) -> None:
        self.batch, self.length = batch, length
        self._outer = (batch, length) if output_length is None else (-1, output_length)

    def split(self, x: Tensor, head_dim: int) -> Tensor:
        """To (batch, length, heads, head_dim)."""
        return ops.reshape(x, (self.batch, self.length, x.shape[-1] // head_dim, head_dim))

    def to_front(self, x: Tensor) -> Tensor:
        """From that to (batch, heads, length, head_dim)."""
        return self._swapped(x, (self.length, x.shape[2]), x.shape[3])

    def concatenate(self, heads: Tensor, count: int, head_dim: int) -> Tensor:
        """All the way back."""
        x = self._swapped(heads, (count, self.length), head_dim)
        return ops.reshape(x, (*self._outer, count * head_dim))

    def _swapped(self, x: Tensor, inner: tuple[Any, Any], head_dim: int) -> Tensor:
        """`x` is (batch, *inner, head_dim), and those two axes change places."""
        return ops.transpose(x, (0, 2, 1, 3))


class GatheringLayout(HeadLayout):
    """The same by a gather, since oneDNN builds a kernel for each shape that it transposes."""

    def _swapped(self, x: Tensor, inner: tuple[Any, Any], head_dim: int) -> Tensor:
        every = ops.arange(self.batch * math.prod(inner), dtype="int32")
        order = ops.transpose(ops.reshape(every, (self.batch, *inner)), (0, 2, 1))
        return gather(ops.reshape(x, (-1, head_dim)), order)


@dataclasses.dataclass(frozen=True)
class CacheStep:
    """What the outermost layer works out for a step, once, and hands down to its parts."""

    padding_mask: Tensor  # of the inputs, as are their `positions`
    positions: Tensor
    layout: HeadLayout
    queries: Places
    keys: Places
    write: Callable[[Tensor, Tensor], Tensor]  # puts new keys or values beside the old
    attention_mask: Tensor = None
    has_own_rows: bool = True  # no two sequences share a row of the cache
    context_mask: Tensor = None
    biases: dict[Any, Tensor] = dataclasses.field(default_factory=dict)  # as in `Rules`
    checked: Checked = dataclasses.field(default_factory=Checked)

    @property
    def for_every_part(self) -> dict[str, Any]:
        """The arguments of a part that is simply called."""
        return {"padding_mask": self.padding_mask, "positions": self.positions, "training": False}


class Cache(NamedTuple):
    """Every tensor's first axis is the rows, and no step changes a shape.

    What is not a key or a value is an integer or a bool, which no mixed-precision layer casts.
    """

    entries: Any  # a nest, with one for each attention layer and each other part that has state
    slots: Slots
    past: Past
    context_mask: Any  # (rows, context_length), or ()

    def advanced(
        self, padding_mask: Tensor, positions: Tensor, window: int | None
    ) -> tuple[CacheStep, "Cache"]:
        """The step for these `positions`, and the cache after it, whose entries are still the old.

        No attention looks back further than `window`, so a subclass may drop what lies before.
        """
        rows, length = ops.shape(positions)
        queries = Places(self.past.length[:, None] + columns(positions), positions)
        slots, start, offset = written(self.slots, queries)
        is_new = (offset >= 0) & (offset < length)
        if padding_mask is not None:
            is_new = is_new & gather(padding_mask, ops.clip(offset, 0, length - 1), 1)
        past = self.past.after(is_new, length)
        # As padding, so that a long prompt is still worked through in blocks.
        keys = Places(slots.index, slots.positions, padding_mask=past.visible)
        write = storage.slot_writer(start, length, ops.shape(slots.index)[1], may_use_xla=True)
        step = CacheStep(padding_mask, positions, HeadLayout(rows, length), queries, keys, write)
        return step, self._replace(slots=slots, past=past)


def written(slots: Slots, new: Places) -> tuple[Slots, Tensor, Tensor]:
    """The slots with the `new` places, the first that those take, and each slot's offset to it."""
    size, count = ops.shape(slots.index)[1], ops.shape(new.index)[1]
    start = ops.minimum(ops.max(slots.used, initial=0), size - count)
    offset = ops.arange(size, dtype="int32") - start
    is_new, source = (offset >= 0) & (offset < count), ops.clip(offset, 0, count - 1)
    index = ops.where(is_new, gather(new.index, source, 1), slots.index)
    positions = gather(ops.cast(new.positions, "int32"), source, 1)
    used = ops.broadcast_to(start + count, ops.shape(slots.used))
    return Slots(index, ops.where(is_new, positions, slots.positions), used), start, offset


def next_positions(
    past: Past, x: Tensor, padding_mask: Tensor, given: Tensor
) -> tuple[Tensor, Tensor]:
    """The (rows, length) positions of `x`, and the whole number at which each row goes on."""
    first, steps = past.next_position, columns(x)
    if given is None and padding_mask is None:
        return first[:, None] + steps, first + ops.shape(x)[1]
    if given is None:  # a row begins at its first real step
        has_begun = ops.not_equal(first, 0)
        steps = ops.where(has_begun[:, None], steps, count_from_first_real(x, padding_mask))
        is_counting = has_begun | ops.any(padding_mask, axis=1)
        return first[:, None] + steps, ops.where(is_counting, first + steps[:, -1] + 1, first)
    positions = ops.broadcast_to(given, ops.shape(x)[:2])
    last = steps if padding_mask is None else ops.where(padding_mask, steps, -1)
    last = ops.max(ops.broadcast_to(last, ops.shape(positions)), axis=1, keepdims=True)
    after = ops.cast(ops.floor(gather_by_row(positions, ops.maximum(last, 0))), "int32") + 1
    return positions, ops.where(last[:, 0] >= 0, after[:, 0], first)
