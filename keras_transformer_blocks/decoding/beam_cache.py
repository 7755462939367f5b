"""A cache inside a search: how a row's beams share its slots, and how it grows."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.devices import transposes_slowly
from keras_transformer_blocks.backend.loops import gather, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.cache import (
    Cache,
    CacheStep,
    GatheringLayout,
    HeadLayout,
    KVBuffer,
    Slots,
    written,
)
from keras_transformer_blocks.layers.masks import Places, columns

_CHUNK = 16  # slots. A growing cache takes few sizes, because oneDNN builds kernels for each.


def map_parts(function: Callable[[Any], Any], nest: Any, *kinds: type) -> Any:
    """`nest`, with the function's result in place of each outermost part of these kinds."""
    return keras.tree.traverse(lambda n: function(n) if isinstance(n, kinds) else None, nest)


def caches_in(nest: Any, kind: type = Cache) -> list[Any]:
    """The outermost caches, or the parts of another `kind` outside any cache."""
    found: list[Any] = []
    map_parts(lambda part: found.append(part) or part, nest, Cache, kind)  # type: ignore[func-returns-value]
    return [each for each in found if isinstance(each, kind)]


def _map_buffers(function: Callable[[KVBuffer], KVBuffer], entries: Any) -> Any:
    """A part's own cache among the entries stays as it is: it has its own slots."""
    return map_parts(lambda n: n if isinstance(n, Cache) else function(n), entries, Cache, KVBuffer)


class BeamCache(Cache):
    """A row's beams share its keys and values, and differ in `past`.

    A beam is only a mask over the slots. So a search reorders no keys or values, and a row's beams
    attend side by side, as its queries.
    """

    __slots__ = ()

    def advanced(
        self, padding_mask: Tensor, positions: Tensor, window: int | None
    ) -> tuple[CacheStep, Cache]:
        (batch, length), rows = ops.shape(positions), ops.shape(self.slots.used)[0]
        beams = batch // rows
        count, index = beams * length, self.past.length[:, None] + columns(positions)
        queries = Places(*(ops.reshape(each, (rows, count)) for each in (index, positions)))
        cache = self._with_room(count, window)
        slots, start, offset = written(cache.slots, queries)
        is_own = ops.equal(offset // length, ops.arange(batch, dtype="int32")[:, None] % beams)
        if padding_mask is not None:
            is_own = is_own & gather(padding_mask, offset % length, 1)
        past, size = cache.past.after(is_own, length), ops.shape(slots.index)[1]
        mask = ops.reshape(past.visible, (rows, beams, size))
        mask = mask if positions.shape[1] == 1 else ops.repeat(mask, length, axis=1)
        write = storage.slot_writer(start, count, size, may_use_xla=False)
        # The new positions of all of a row's beams are that row's queries.
        layout = (GatheringLayout if transposes_slowly() else HeadLayout)(rows, count, length)
        keys = Places(slots.index, slots.positions)
        step = CacheStep(
            padding_mask, positions, layout, queries, keys, write, mask, has_own_rows=False
        )
        return step, cache._replace(slots=slots, past=past)

    def _with_room(self, count: Tensor | int, window: int | None) -> "BeamCache":
        """For `count` more slots. A full cache is copied without the slots that no beam sees."""
        rows, size = ops.shape(self.slots.index)

        def in_use() -> Tensor:
            seen = ops.reshape(self.past.visible, (rows, -1, size))
            if window is not None:
                behind = ops.reshape(self.past.length, (rows, -1, 1)) - self.slots.index[:, None]
                seen = ops.logical_and(seen, behind < window)
            return ops.any(seen, axis=1)

        return self._compacted_if(ops.max(self.slots.used) + count > size, in_use, count)

    def _compacted_if(self, is_full: Any, in_use: Callable[[], Tensor], count: Any) -> "BeamCache":
        """Only the tensors that have slots pass through the condition."""
        old = (caches_in(self.entries, KVBuffer), self.slots, self.past.visible)
        buffers, slots, visible = storage.regrown(
            old, is_full, lambda: _kept(*old, in_use(), count)
        )
        left = iter(buffers)
        entries = _map_buffers(lambda _: next(left), self.entries)
        return self._replace(entries=entries, slots=slots, past=self.past._replace(visible=visible))


def _kept(
    buffers: list[KVBuffer], slots: Slots, visible: Tensor, in_use: Tensor, count: Tensor | int
) -> tuple[list[KVBuffer], Slots, Tensor]:
    """The slots `in_use`, and room for a few times `count`. Beams soon share most of a past."""
    in_use = ops.cast(in_use, "int32")
    counts = ops.sum(in_use, axis=1)
    needed = ops.max(counts, initial=0)
    size = (needed + 3 * count) // _CHUNK * _CHUNK + _CHUNK
    kept = ops.pad(ops.top_k(in_use, needed)[1], [(0, 0), (0, size - needed)])
    is_kept = ops.arange(size, dtype="int32") < counts[:, None]

    beams = ops.shape(visible)[0] // ops.maximum(ops.shape(counts)[0], 1)
    visible = gather_by_row(visible, ops.repeat(kept, beams, axis=0))
    visible = ops.logical_and(visible, ops.repeat(is_kept, beams, axis=0))
    index, positions = gather_by_row((slots.index, slots.positions), kept)
    slots = Slots(index, positions, ops.zeros_like(counts) + needed)
    return gather_by_row(buffers, kept, axis=2), slots, visible


def for_beams(state: Any, beams: Tensor | int, steps: Tensor | int) -> Any:
    """With each cache ready for so many `steps`, or where it can grow, without its spare room."""
    more = storage.reserve(0, steps * (beams - 1))

    def longer(tensor: Tensor, axis: int = 1) -> Tensor:
        widths = [(0, more if each == axis else 0) for each in range(len(tensor.shape))]
        return ops.pad(tensor, widths) if more else tensor

    def shared(cache: Cache) -> BeamCache:
        entries = for_beams(cache.entries, beams, steps)
        entries = _map_buffers(lambda own: KVBuffer(*(longer(each, 2) for each in own)), entries)
        slots = Slots(longer(cache.slots.index), longer(cache.slots.positions), cache.slots.used)
        past = cache.past._replace(visible=longer(cache.past.visible))
        new = BeamCache(entries, slots, past, cache.context_mask)
        return new._compacted_if(True, lambda: past.visible, beams)

    return map_parts(shared, state, Cache)
