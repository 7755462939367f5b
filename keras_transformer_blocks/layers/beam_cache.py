"""A cache inside a search: how a row's beams share its slots, and how it grows."""

from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.cache import Cache, Slots
from keras_transformer_blocks.layers.dot_product import KeysValues

_CHUNK = 16  # slots. A growing cache takes few sizes, because oneDNN builds kernels for each.


class BeamCache(Cache):
    """A row's beams share `slots` and `context`, and differ in `past`.

    A beam is only a mask over the slots. So a search reorders no keys or values, and a row's beams
    attend side by side, as its queries.
    """

    __slots__ = ()


def for_beams(cache: Cache, beams: Tensor | int, steps: Tensor | int) -> BeamCache:
    """With room for so many `steps`, or where it can grow, without the room that it had."""
    more = storage.reserve(0, steps * (beams - 1))
    blocks = tuple(KeysValues(*(_longer(t, more, 2) for t in each)) for each in cache.slots.blocks)
    index, positions, visible = (
        _longer(tensor, more, 1) for tensor in (*cache.slots[1:3], cache.past.visible)
    )
    shared = BeamCache(
        Slots(blocks, index, positions, cache.slots.used),
        cache.past._replace(visible=visible),
        cache.context,
    )
    return storage.regrown(shared, True, lambda: _compacted(shared, visible, beams))


def _longer(tensor: Tensor, more: int, axis: int) -> Tensor:
    widths = [(0, more if each == axis else 0) for each in range(len(tensor.shape))]
    return ops.pad(tensor, widths) if more else tensor


def with_room(cache: BeamCache, count: Tensor | int, window: int | None) -> BeamCache:
    """For `count` more slots. A full cache is copied without the slots that no beam sees."""
    slots, past = cache.slots, cache.past

    def copied() -> tuple[Slots, Tensor]:
        rows, size = ops.shape(slots.index)
        seen = ops.reshape(past.visible, (rows, -1, size))
        if window is not None:
            behind = ops.reshape(past.length, (rows, -1, 1)) - slots.index[:, None]
            seen = ops.logical_and(seen, behind < window)
        new = _compacted(cache, ops.any(seen, axis=1), count)
        return new.slots, new.past.visible

    is_full = ops.max(slots.used) + count > ops.shape(slots.index)[1]
    slots_now, visible = storage.regrown((slots, past.visible), is_full, copied)
    return BeamCache(slots_now, past._replace(visible=visible), cache.context)


def _compacted(cache: BeamCache, in_use: Tensor, count: Tensor | int) -> BeamCache:
    """The slots `in_use`, and room for a few times `count`. Beams soon share most of a past."""
    slots, past = cache.slots, cache.past
    in_use = ops.cast(in_use, "int32")
    counts = ops.sum(in_use, axis=1)
    needed = ops.max(counts, initial=0)
    size = (needed + 3 * count) // _CHUNK * _CHUNK + _CHUNK
    kept = ops.pad(ops.top_k(in_use, needed)[1], [(0, 0), (0, size - needed)])
    is_kept = ops.arange(size, dtype="int32") < counts[:, None]

    beams = ops.shape(past.length)[0] // ops.maximum(ops.shape(counts)[0], 1)
    visible = gather_by_row(past.visible, ops.repeat(kept, beams, axis=0))
    visible = ops.logical_and(visible, ops.repeat(is_kept, beams, axis=0))
    slots = Slots(
        gather_by_row(slots.blocks, kept, axis=2),
        gather_by_row(slots.index, kept),
        gather_by_row(slots.positions, kept),
        ops.zeros_like(counts) + needed,
    )
    return BeamCache(slots, past._replace(visible=visible), cache.context)
