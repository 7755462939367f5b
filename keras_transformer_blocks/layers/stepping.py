"""`new_cache` and `step`, which masked self-attention, the decoder block and the decoder share."""

import numbers
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.compiling import without_autograph
from keras_transformer_blocks.backend.tensors import Tensor, asserted, known_values
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks, position_values
from keras_transformer_blocks.layers.base import carried_mask, with_mask
from keras_transformer_blocks.layers.cache import Cache, Context, Past, Slots
from keras_transformer_blocks.layers.cached_step import CachedStep
from keras_transformer_blocks.layers.dot_product import KeysValues
from keras_transformer_blocks.layers.padding import clean_padding, clean_positions, padding_is_clean
from keras_transformer_blocks.layers.position_biases import PositionBias
from keras_transformer_blocks.layers.subclasses import is_ours


class Stepping(keras.layers.Layer):
    """A causal layer that can also read its sequence a few positions at a time."""

    def _attentions(self) -> tuple[list[Any], list[Any]]:
        """Each block's self-attention, and each block's cross-attention if it has one."""
        raise NotImplementedError

    def _step(self, x: Tensor, step: CachedStep) -> Tensor:
        raise NotImplementedError

    @without_autograph
    def new_cache(
        self,
        batch_size: Any,
        max_length: Any,
        *,
        context: Tensor = None,
        context_padding_mask: Tensor = None,
    ) -> Cache:
        """An empty key-value cache for `step`: a nest of tensors whose first axes are the rows.

        Args:
            batch_size, max_length: The rows, and the most positions that each will hold. In a
                `tf.function` they may be tensors.
            context: `(batch_size, context_length, features)`, for a layer with cross-attention.
            context_padding_mask: As in a call. By default the mask that `context` carries.
        """
        own, cross = self._steppable_attentions()
        rows, slots = _size("batch_size", batch_size, 0), _size("max_length", max_length, 1)
        checks.check_context(bool(cross), context is not None, "`new_cache(..., context=context)`")
        if context is None and context_padding_mask is not None:
            raise invalid("context_padding_mask", "needs a `context`.")
        by_row, by_slot = ops.zeros((rows,), "int32"), ops.zeros((rows, slots), "int32")
        empty = ops.zeros(own[0]._slots_shape(rows, slots), own[0].compute_dtype)
        blocks = (KeysValues(empty, empty),) * len(own)
        return Cache(
            Slots(blocks, by_slot, by_slot, by_row),
            Past(ops.zeros((rows, slots), "bool"), by_row, by_row + slots, by_row),
            _context(cross, rows, context, context_padding_mask) if cross else (),
        )

    @without_autograph
    def step(
        self, inputs: Tensor, cache: Cache, *, padding_mask: Tensor = None, positions: Tensor = None
    ) -> tuple[Tensor, Cache]:
        """The next positions' outputs, as in a full call without dropout, and the next cache.

        Args:
            inputs: `(batch, n, features)`, the `n` positions after those in the cache.
            cache: From `new_cache` or an earlier step. It is not changed.
            padding_mask: `(batch, n)`, as in a call. By default the mask that `inputs` carries.
            positions: `(batch, n)`. By default the whole numbers after each row's last.

        A full cache raises an error. Under XLA or `jax.jit`, which cannot raise, outputs are NaN.
        """
        own, cross = self._steppable_attentions()
        if not isinstance(cache, Cache):
            raise invalid(
                "cache",
                f"must come from `new_cache` or `step`; got {type(cache).__name__}. The "
                "call is `y, cache = layer.step(x, cache)`.",
            )
        _check_concrete(inputs)
        if padding_mask is None:
            padding_mask = carried_mask(inputs)
        x = ops.cast(ops.convert_to_tensor(inputs), self.compute_dtype)
        padding_mask = None if padding_mask is None else ops.cast(padding_mask, "bool")
        positions = None if positions is None else ops.convert_to_tensor(positions)
        positions = position_values.values_of(positions)
        own[0]._check_inputs(x, padding_mask=padding_mask, positions=positions)
        positions = clean_positions(positions, padding_mask)
        if isinstance(own[0].position, PositionBias):
            x = checks.if_whole(x, positions, "A cache keeps whole `positions` for a position bias")
        x = _for_this_cache(self, x, cache, own, cross)
        step = CachedStep(
            cache, clean_padding(x, padding_mask), padding_mask, positions, own[0].sliding_window
        )
        with padding_is_clean():
            outputs = step.sequences(self._step(step.inputs, step))
        return with_mask(outputs, padding_mask), step.next_cache()

    def _steppable_attentions(self) -> tuple[list[Any], list[Any]]:
        name = type(self).__name__
        if not self.built:
            raise UsageError(
                f"{name} does not know its width yet. Call it once, or call its `build` with the "
                "shapes of a call, before `new_cache` and `step`."
            )
        if type(self).step is Stepping.step and not is_ours(type(self).call):
            raise UsageError(
                f"{name} has a `call` of its own, which a step would leave out. Give it a `step` "
                "too, around `super().step`."
            )
        return self._attentions()


def _size(name: str, value: Any, minimum: int) -> Any:
    if value is None:
        raise invalid(name, "is None. For a size that varies, use `keras.ops.shape(x)`.")
    if isinstance(value, numbers.Number | str):
        return checks.check_count(name, value, minimum)
    # JAX infers shapes with sizes that are neither tensors nor numbers.
    known = known_values(value) if ops.is_tensor(value) else None
    return value if known is None else checks.check_count(name, known.item(), minimum)


def _check_concrete(tensor: Tensor) -> None:
    if isinstance(tensor, keras.KerasTensor):
        raise UsageError(
            "A cache holds real tensors, not the functional API's. Use `new_cache` and `step` "
            "inside a layer's or a model's own method."
        )


def _context(cross: list[Any], rows: Any, context: Tensor, padding_mask: Tensor) -> Context:
    _check_concrete(context)
    if padding_mask is None:
        padding_mask = carried_mask(context)
    context = ops.cast(ops.convert_to_tensor(context), cross[0].compute_dtype)
    padding_mask = None if padding_mask is None else ops.cast(padding_mask, "bool")
    cross[0]._check_context(context, context_padding_mask=padding_mask)
    context = _with_rows(context, rows, "`context` has {} rows, but `batch_size` is {}.")
    context, real = clean_padding(context, padding_mask), ops.ones(ops.shape(context)[:2], "bool")
    return Context(
        tuple(attention._keys_and_values(context) for attention in cross),
        real if padding_mask is None else ops.logical_and(real, padding_mask),
    )


def _for_this_cache(
    layer: keras.Layer, x: Tensor, cache: Cache, own: list[Any], cross: list[Any]
) -> Tensor:
    blocks = cache.slots.blocks
    if (
        len(blocks) != len(own)
        or bool(cache.context) != bool(cross)
        or not checks.shapes_match(blocks[0].keys.shape, own[0]._slots_shape(None, None))
    ):
        raise UsageError(f"This cache was made by a layer of other sizes than `{layer.name}`.")
    message = "`inputs` has {} rows, but the cache was made for a batch of {}."
    return _with_rows(x, ops.shape(cache.past.length)[0], message)


def _with_rows(x: Tensor, rows: Any, message: str) -> Tensor:
    found = ops.shape(x)[0]
    if ops.is_tensor(found) or ops.is_tensor(rows):
        return asserted(x, ops.equal(found, rows), message.format("some", "another number"))
    if not checks.shapes_match((found,), (rows,)):
        raise UsageError(message.format(found, rows))
    return x
