"""One step through a cache: where its new positions stand, and what each of them may see."""

from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import gather, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor, asserted_or_nan, known_values
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.beam_cache import BeamCache, with_room
from keras_transformer_blocks.layers.cache import Cache, Past, Slots
from keras_transformer_blocks.layers.head_layout import HeadLayout, MatrixLayout
from keras_transformer_blocks.layers.lookup import CachedLookup
from keras_transformer_blocks.layers.masks import Places

_FULL = "The cache is full{}. Give `new_cache` a larger `max_length`."


class CachedStep:
    """The lookups for the blocks' self-attention (`own`) and cross-attention, and the next cache.

    In a search, `x` has a row for each beam. Attention then takes the new positions of all of a
    row's beams as one sequence.
    """

    def __init__(
        self, cache: Cache, x: Tensor, padding_mask: Tensor, positions: Tensor, window: int | None
    ) -> None:
        self._in_search = isinstance(cache, BeamCache)
        self._shape = batch, length = ops.shape(x)[:2]
        rows = ops.shape(cache.slots.used)[0]
        beams = batch // rows if self._in_search else 1
        count = beams * length
        self._cache = with_room(cache, count, window) if isinstance(cache, BeamCache) else cache
        slots, past, context = self._cache
        size, start = ops.shape(slots.index)[1], ops.max(slots.used, initial=0)
        self.inputs = _if_it_fits(x, past, size, start + count <= size)
        start = ops.minimum(start, size - count)

        index, self.positions, past = _advanced(past, length, padding_mask, positions)
        queries = Places(*(ops.reshape(each, (rows, count)) for each in (index, self.positions)))
        # For each slot, which of the row's new positions it gets
        offset = ops.arange(size, dtype="int32") - start
        is_new, source = (offset >= 0) & (offset < count), ops.clip(offset, 0, count - 1)
        keys = Places(
            ops.where(is_new, gather(queries.index, source, 1), slots.index),
            ops.where(
                is_new, gather(ops.cast(queries.positions, "int32"), source, 1), slots.positions
            ),
        )
        is_own = ops.equal(offset // length, ops.arange(batch, dtype="int32")[:, None] % beams)
        if padding_mask is not None:
            is_own = is_own & gather(padding_mask, source % length, 1)
        self._past = past._replace(visible=past.visible | is_own)
        self._slots = Slots((), keys.index, keys.positions, slots.used + count)

        heads = (MatrixLayout if self._in_search else HeadLayout)(rows, count)
        is_one = isinstance(length, int) and length == 1
        if self._in_search:
            mask = ops.reshape(self._past.visible, (rows, beams, size))
            mask = mask if is_one else ops.repeat(mask, length, axis=1)
        else:  # as padding, so that a long prompt is still worked through in blocks
            keys, mask = keys._replace(padding_mask=self._past.visible), None
        write = storage.slot_writer(start, count, size, may_use_xla=not self._in_search)
        self.own = CachedLookup(heads, queries, keys, mask, list(slots.blocks), write, is_one)
        self.cross = None
        if context:
            keys = Places.of(context.padding_mask, padding_mask=context.padding_mask)
            self.cross = CachedLookup(
                heads, queries, keys, None, list(context.blocks), None, is_one
            )

    def tokens(self, x: Tensor) -> Tensor:
        """From (batch, length, features) to the form that the lookups take, unless it has that."""
        return ops.reshape(x, (-1, x.shape[-1])) if self._in_search and len(x.shape) == 3 else x

    def sequences(self, x: Tensor) -> Tensor:
        """And back."""
        return ops.reshape(x, (*self._shape, x.shape[-1])) if self._in_search else x

    def next_cache(self) -> Cache:
        slots = self._slots._replace(blocks=tuple(self.own.blocks))
        return type(self._cache)(slots, self._past, self._cache.context)


def _if_it_fits(x: Tensor, past: Past, size: Tensor | int, has_slots: Tensor) -> Tensor:
    length, detail = ops.shape(x)[1], ""
    if isinstance(length, int) and isinstance(size, int) and length > size:
        raise UsageError(
            _FULL.format(f": it holds at most {size} positions, and this step has {length}")
        )
    held, most = known_values(past.length), known_values(past.max_length)
    if held is not None and most is not None and held.size:
        detail = f": it holds {held.max()} of {most.min()} positions, and this step has {length}"
    fits = ops.logical_and(ops.all(past.length + length <= past.max_length), has_slots)
    return asserted_or_nan(x, fits, _FULL.format(detail))


def _advanced(
    past: Past, length: Tensor | int, padding_mask: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor, Past]:
    """The index and the position of each new token, and the counts after them."""
    steps = ops.arange(length, dtype="int32")
    index = past.length[:, None] + steps
    if positions is None:
        positions, following = past.next_position[:, None] + steps, past.next_position + length
    else:
        positions = ops.broadcast_to(positions, ops.shape(index))
        last = steps if padding_mask is None else ops.where(padding_mask, steps, -1)
        last = ops.max(ops.broadcast_to(last, ops.shape(index)), axis=1, keepdims=True)
        after = ops.cast(ops.floor(gather_by_row(positions, ops.maximum(last, 0))), "int32") + 1
        following = ops.where(last[:, 0] >= 0, after[:, 0], past.next_position)
    return index, positions, past._replace(length=past.length + length, next_position=following)
