"""Reading a sequence a few positions at a time: `new_cache` and `step`, of a layer and its parts.

A part takes one of three ways through a step:

- It has `_new_entry` and `_step`, as the layers here do, and shares the outer layer's `CacheStep`.
- It has `new_cache` and `step`, and its own cache is its entry.
- It has neither, must work on each position alone, and is simply called.
"""

import dataclasses
import numbers
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend.compiling import without_autograph
from keras_transformer_blocks.backend.loops import gather
from keras_transformer_blocks.backend.tensors import Tensor, asserted, asserted_or_nan, known_values
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    carried_mask,
    declared,
    parameters_of,
    redefines,
    walk,
    with_mask,
)
from keras_transformer_blocks.layers.cache import Cache, CacheStep, Past, Slots, next_positions
from keras_transformer_blocks.layers.masks import as_bool, columns, zero_padding
from keras_transformer_blocks.layers.parts import call_part, takes_context
from keras_transformer_blocks.layers.sequence_layer import Checked, SequenceLayer
from keras_transformer_blocks.layers.trial import trial_of

_FULL = "The cache is full{}. Give `new_cache` a larger `max_length`."
_GIVE_A_STEP = "Give it `new_cache(batch_size, max_length)` and `step(inputs, cache)`."


class NoCacheError(UsageError):
    """A part cannot step. `generate()` then goes without a cache."""


class NewCache(NamedTuple):
    """What `new_cache` was asked for, on its way to the parts."""

    rows: Any
    max_length: Any
    slots: Any  # to allocate now. A search adds more as it needs them.
    context: Tensor = None
    context_padding_mask: Tensor = None

    def without_context(self) -> "NewCache":
        return self._replace(context=None, context_padding_mask=None)


class Stepping(SequenceLayer):
    """A causal layer that can also read its sequence a few positions at a time."""

    @without_autograph
    def new_cache(
        self,
        batch_size: Any,
        max_length: Any,
        *,
        context: Tensor = None,
        context_padding_mask: Tensor = None,
        slots_: Any = None,
    ) -> Cache:
        """An empty key-value cache for `step`: a nest of tensors whose first axes are the rows.

        A part that mixes positions and cannot step is refused.

        Args:
            batch_size, max_length: The rows, and the most positions that each will hold. In a
                `tf.function` they may be tensors.
            context: `(batch_size, context_length, features)`, for a layer with cross-attention.
            context_padding_mask: As in a call. By default the mask that `context` carries.
        """
        if not self.built:
            raise UsageError(
                f"{type(self).__name__} does not know its width yet. Call it once, or call its "
                "`build` with the shapes of a call, before `new_cache` and `step`."
            )
        check_can_step(self)
        rows, length = _size("batch_size", batch_size, 0), _size("max_length", max_length, 1)
        new = NewCache(rows, length, length if slots_ is None else slots_)
        how = "`new_cache(..., context=context)`"
        checks.check_context(takes_context(self), context is not None, how)
        if context is not None:
            new = self._with_context(new, context, context_padding_mask)
        elif context_padding_mask is not None:
            raise invalid("context_padding_mask", "needs a `context`.")
        by_row, by_slot = ops.zeros((rows,), "int32"), ops.zeros((rows, new.slots), "int32")
        past = Past(ops.cast(by_slot, "bool"), by_row, by_row + length, by_row)
        mask = () if context is None else new.context_padding_mask
        return Cache(self._new_entry(new), Slots(by_slot, by_slot, by_row), past, mask)

    def _with_context(self, new: NewCache, context: Tensor, mask: Tensor) -> NewCache:
        context, mask = _with_its_mask(context, mask)
        self._check_shape(context.shape, self._context_width, "context")
        checks.check_per_token("context_padding_mask", mask, context)
        context = _with_rows(context, new.rows, "`context` has {} rows, but `batch_size` is {}.")
        real = ops.ones(ops.shape(context)[:2], "bool")
        if mask is not None:
            mask, context = as_bool("context_padding_mask", mask, context)
            real = ops.logical_and(real, mask)
        context = zero_padding(ops.cast(context, self.compute_dtype), mask)
        return new._replace(context=context, context_padding_mask=real)

    @without_autograph
    def step(
        self,
        inputs: Tensor,
        cache: Cache,
        *,
        padding_mask: Tensor = None,
        positions: Tensor = None,
        checked_: Checked | None = None,
    ) -> tuple[Tensor, Cache]:
        """The next positions' outputs, as in a full call without dropout, and the next cache.

        Args:
            inputs: `(batch, n, features)`, the `n` positions after those in the cache.
            cache: From `new_cache` or an earlier step. It is not changed.
            padding_mask: `(batch, n)`, as in a call. By default the mask that `inputs` carries.
            positions: `(batch, n)`. By default the whole numbers after each row's last.

        A full cache raises an error. Under XLA or `jax.jit`, which cannot raise, outputs are NaN.
        """
        x, mask = inputs, padding_mask
        if checked_ is None:
            x, mask, positions = self._checked_step(inputs, cache, padding_mask, positions)
        is_counted = positions is not None or getattr(self, "skip_leading_padding", True)
        positions, following = next_positions(
            cache.past, x, mask if is_counted else None, positions
        )
        windows = [each.sliding_window for each in walk(self) if getattr(each, "_causal", False)]
        step, cache = cache.advanced(
            mask, positions, max(windows, default=1) if all(windows) else None
        )
        context_mask = cache.context_mask if takes_context(self) else None
        step = dataclasses.replace(step, context_mask=context_mask, checked=checked_ or Checked())
        y, entries = self._step(ops.cast(x, self.compute_dtype), cache.entries, step)
        cache = cache._replace(entries=entries, past=cache.past._replace(next_position=following))
        return with_mask(self._at_real_positions(y, mask), mask), cache

    def _foreign_cache(self) -> UsageError:
        return invalid("cache", f"was made by a layer of other sizes than `{self.name}`.")

    def _checked_step(
        self, inputs: Tensor, cache: Cache, padding_mask: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        if not isinstance(cache, Cache):
            raise invalid(
                "cache",
                f"must come from `new_cache` or `step`; got {type(cache).__name__}. The "
                "call is `y, cache = layer.step(x, cache)`.",
            )
        if isinstance(cache.context_mask, tuple) == takes_context(self):
            raise self._foreign_cache()
        x, padding_mask = _with_its_mask(inputs, padding_mask)
        positions = None if positions is None else ops.convert_to_tensor(positions)
        own = self._cleaned({"inputs": x, "padding_mask": padding_mask, "positions": positions})
        message = "`inputs` has {} rows, but the cache was made for a batch of {}."
        x = _with_rows(own["inputs"], ops.shape(cache.past.length)[0], message)
        return _if_it_fits(x, cache), own.get("padding_mask"), own.get("positions")


def check_can_step(part: keras.Layer) -> None:
    """Refuse a part without `new_cache` and `step`, or whose `step` would leave out its `call`."""
    name = type(part).__name__
    if not all(callable(getattr(part, each, None)) for each in ("new_cache", "step")):
        raise NoCacheError(f"{name} cannot step, so there is no cache. {_GIVE_A_STEP}")
    if redefines(part, "call", "step") and redefines(part, "call", "_step"):
        raise NoCacheError(
            f"{name} has a `call` of its own, which a step would leave out. Give it a `step` "
            "too, around `super().step`."
        )


def check_position_wise(part: keras.Layer, width: Any, **kind: Any) -> None:
    """Refuse a part that would give something else, position by position, than in one call."""
    if trial_of(part, width, **kind).mixes_positions:
        remedy = "Let it read only its positions." if "of_logits" in kind else _GIVE_A_STEP
        raise NoCacheError(f"{type(part).__name__} mixes positions, so there is no cache. {remedy}")


def _shares_step(part: keras.Layer) -> bool:
    own = ("call", "new_cache", "step")
    return hasattr(part, "_new_entry") and not any(redefines(part, each, "_step") for each in own)


def _has_step(part: keras.Layer) -> bool:
    return hasattr(part, "new_cache")


def new_entry(part: keras.Layer, new: NewCache, width: int | None = None) -> Any:
    """A part's entry in a cache. With the `width` of its input, it may be position-wise instead."""
    if _shares_step(part):
        return part._new_entry(new)
    if width is None or _has_step(part):
        return own_cache(part, new)
    context_width = None if new.context is None else new.context.shape[-1]
    check_position_wise(part, width, context_width=context_width)
    return {
        name: each for name, each in new._asdict().items() if "context" in name and each is not None
    }


def own_cache(part: keras.Layer, new: NewCache) -> Any:
    """`part.new_cache`, with the arguments that it declares."""
    check_can_step(part)
    mask = new.context_padding_mask
    own = declared(
        part.new_cache,
        context=with_mask(new.context, mask),
        context_padding_mask=mask,
        slots_=new.slots,
    )
    return part.new_cache(new.rows, new.max_length, **own)


def step_part(part: keras.Layer, x: Tensor, entry: Any, step: CacheStep) -> tuple[Tensor, Any]:
    """A part's outputs in a step, and its next entry."""
    if _shares_step(part):
        return part._step(ops.cast(x, part.compute_dtype), entry, step)
    if not _has_step(part):
        return call_part(part, x, **entry, **step.for_every_part, checked_=step.checked), entry
    return own_step(part, x, entry, step.has_own_rows, **step.for_every_part)


def own_step(
    part: keras.Layer, x: Tensor, cache: Any, may_rewind: bool = True, **arguments: Any
) -> tuple[Tensor, Any]:
    """`part.step`, with the `arguments` that it declares.

    One that does not take `padding_mask` gets a position at a time, and a row keeps its old cache
    where that was padding. So a prompt gives the same, however it was padded.
    """
    mask, positions = arguments.get("padding_mask"), arguments.get("positions")
    if mask is None or "padding_mask" in parameters_of(part.step) or not may_rewind:
        return _stepped(part, x, cache, arguments)

    def one_position(column: Tensor, done: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        at = ops.reshape(ops.convert_to_tensor(column, "int32"), (1,))
        own = arguments | {"positions": gather(positions, at, 1)}
        y, new = _stepped(part, gather(x, at, 1), done[1], own)
        is_here, is_real = ops.equal(columns(x), at)[..., None], gather(mask, at, 1)[:, 0]

        def kept(new: Tensor, old: Tensor) -> Tensor:
            if not checks.shapes_match(new.shape, old.shape):
                raise UsageError(
                    f"The `step` of {type(part).__name__} changes a shape in its cache. Let "
                    "`new_cache` make room for `max_length` positions."
                )
            return ops.where(ops.reshape(is_real, (-1, *[1] * (len(old.shape) - 1))), new, old)

        y = ops.where(is_here, ops.cast(y, x.dtype), done[0])
        return y, keras.tree.map_structure(kept, new, done[1])

    return ops.fori_loop(0, ops.shape(x)[1], one_position, (x, cache))


def _stepped(part: keras.Layer, x: Tensor, cache: Any, arguments: dict[str, Any]) -> Any:
    result = part.step(x, cache, **declared(part.step, **arguments))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UsageError(f"The `step` of {type(part).__name__} must return `(outputs, cache)`.")
    return result


def _size(name: str, value: Any, minimum: int) -> Any:
    if value is None:
        raise invalid(name, "is None. For a size that varies, use `keras.ops.shape(x)`.")
    if isinstance(value, numbers.Number | str):
        return checks.check_count(name, value, minimum)
    # JAX infers shapes with sizes that are neither tensors nor numbers.
    known = known_values(value) if ops.is_tensor(value) else None
    return value if known is None else checks.check_count(name, known.item(), minimum)


def _with_its_mask(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Both as tensors. The mask is by default the one that `x` carries."""
    if isinstance(x, keras.KerasTensor):
        raise UsageError(
            "A cache holds real tensors, not the functional API's. Use `new_cache` and `step` "
            "inside a layer's or a model's own method."
        )
    return ops.convert_to_tensor(x), carried_mask(x) if mask is None else ops.convert_to_tensor(
        mask
    )


def _with_rows(x: Tensor, rows: Any, message: str) -> Tensor:
    found = ops.shape(x)[0]
    if ops.is_tensor(found) or ops.is_tensor(rows):
        return asserted(x, ops.equal(found, rows), message.format("some", "another number"))
    if not checks.shapes_match((found,), (rows,)):
        raise UsageError(message.format(found, rows))
    return x


def _if_it_fits(x: Tensor, cache: Cache) -> Tensor:
    length, size, past, detail = ops.shape(x)[1], cache.slots.index.shape[1], cache.past, ""
    if type(cache) is Cache and isinstance(length, int) and length > (size or length):
        detail = f": it holds at most {size} positions, and this step has {length}"
        raise UsageError(_FULL.format(detail))
    held, most = known_values(past.length), known_values(past.max_length)
    if held is not None and most is not None and held.size:
        detail = f": it holds {held.max()} of {most.min()} positions, and this step has {length}"
    return asserted_or_nan(
        x, ops.all(past.length + length <= past.max_length), _FULL.format(detail)
    )
