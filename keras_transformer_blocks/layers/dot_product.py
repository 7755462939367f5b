"""Scaled dot-product attention: whole, fused, and block by block for long inputs."""

import contextlib
import contextvars
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend import hashing
from keras_transformer_blocks.backend.devices import has_fused_attention, has_gpu
from keras_transformer_blocks.backend.loops import map_for_inference
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.dropout import drop_out
from keras_transformer_blocks.layers.masks import Places, by_key, by_query, may_attend
from keras_transformer_blocks.layers.position_biases import PositionBias, offsets
from keras_transformer_blocks.layers.recompute import as_argument

_LARGEST_BLOCK, _LARGEST_BLOCK_ON_GPU = 128, 1024
_LARGEST_FLOAT16 = 65504.0
_longest = contextvars.ContextVar("longest", default=math.inf)


@contextlib.contextmanager
def lengths_up_to(length: float) -> Iterator[None]:
    """A graph for any length holds the blockwise path too, which is most of its tracing."""
    token = _longest.set(length)
    try:
        yield
    finally:
        _longest.reset(token)


def known_longest() -> float:
    return _longest.get()


def is_short(length: Any, blockwise_threshold: int | None) -> bool:
    """Whether that is known while tracing."""
    longest = length if isinstance(length, int) else _longest.get()
    return blockwise_threshold is None or longest <= blockwise_threshold


class KeysValues(NamedTuple):
    """Projected keys and values, both (batch, key heads, length, head_dim)."""

    keys: Tensor
    values: Tensor


class AdditiveMask(NamedTuple):
    """Both fields are float32 or None, and broadcast to (batch, heads, queries, keys)."""

    values: Tensor  # any position bias, and a huge negative number at hidden keys
    has_key: Tensor  # 0 for a query with no key to see: it gets zeros, not an even spread


def attention_scores(
    queries: Tensor, keys: Tensor, scale: float, mask: AdditiveMask, group_size: int
) -> Tensor:
    """`softmax(Q Kᵀ / sqrt(head_dim) + mask)`, as (batch, heads, queries, keys)."""
    logits = _product(queries * scale, ops.transpose(keys, (0, 1, 3, 2)), group_size)
    if keras.backend.standardize_dtype(logits.dtype) == "float16":
        logits = ops.minimum(logits, _LARGEST_FLOAT16)  # no mask could hide an infinity
    # At least float32, where the mask's value cannot overflow.
    logits = ops.cast(logits, keras.backend.result_type(logits.dtype, "float32"))
    scores = _softmax(logits if mask.values is None else ops.add(logits, mask.values))
    scores = scores if mask.has_key is None else ops.multiply(scores, mask.has_key)
    return ops.cast(scores, queries.dtype)


def _product(heads: Tensor, shared: Tensor, group_size: int) -> Tensor:
    """`heads @ shared`. In grouped-query attention, `group_size` heads use one of `shared`."""
    if group_size == 1:
        return ops.matmul(heads, shared)
    # A group's queries stand side by side, so that `shared` is not copied.
    batch, count, length, width = ops.shape(heads)
    groups = ops.reshape(heads, (batch, count // group_size, group_size * length, width))
    return ops.reshape(ops.matmul(groups, shared), (batch, count, length, ops.shape(shared)[3]))


def _softmax(logits: Tensor) -> Tensor:
    # Keras warns of a softmax over one value, but a sequence of one token is no mistake.
    return ops.exp(logits - logits) if logits.shape[-1] == 1 else ops.softmax(logits)


@dataclasses.dataclass(frozen=True)
class DotProduct:
    """One call's attention: everything about it except the projected heads themselves."""

    queries: Places
    keys: Places
    scale: float  # as a rule, 1 / sqrt(head_dim)
    group_size: int = 1  # query heads for each key head
    causal: bool = False
    window: int | None = None
    attention_mask: Tensor = None
    bias: PositionBias | None = None
    dropout: float = 0.0
    seed: Tensor = None
    blockwise_threshold: int | None = None
    inference: bool = False

    def __call__(self, queries: Tensor, memory: KeysValues) -> Tensor:
        """The attended values, (batch, heads, queries, head_dim)."""

        def whole() -> Tensor:
            return self._values(self.queries, queries, *memory, *self._bias_weights())

        # Without a mask, the fused kernel is linear at any length.
        if self._fuses(queries, memory.keys) and self._needs_no_mask():
            return self._fused(queries, *memory, is_causal=self.causal)
        # An `attention_mask` is itself quadratic in the length.
        if self.blockwise_threshold is None or self.attention_mask is not None:
            return whole()
        if is_short(queries.shape[2], self.blockwise_threshold):
            return whole()
        largest = _LARGEST_BLOCK_ON_GPU if has_gpu() else _LARGEST_BLOCK
        size, length = min(self.blockwise_threshold, largest), ops.shape(queries)[2]
        blockwise = functools.partial(self._blockwise, size, queries, memory)
        if ops.is_tensor(length):
            return ops.cond(length > self.blockwise_threshold, blockwise, whole)
        # JAX infers shapes with a length that is neither a tensor nor a number.
        is_long = isinstance(length, int) and length > self.blockwise_threshold
        return blockwise() if is_long else whole()

    def with_scores(self, queries: Tensor, memory: KeysValues) -> tuple[Tensor, Tensor]:
        return self._attend(self.queries, queries, *memory, *self._bias_weights())

    def with_kept_mask(self, masks: dict, queries: Tensor, memory: KeysValues) -> Tensor:
        """As calling this, but always whole. Layers with the same places share their `masks`."""
        key = (self.causal, self.window, id(self.bias), queries.shape[1])
        if key not in masks:
            masks[key] = self._mask(self.queries, queries.shape[1], *self._bias_weights())
        return self._attend_under(masks[key], self.queries, queries, *memory)[0]

    def _bias_weights(self) -> list[Tensor]:
        return [] if self.bias is None else list(map(as_argument, self.bias.weights))

    def is_whole_and_plain(self, queries: Tensor, keys: Tensor) -> bool:
        is_whole = is_short(queries.shape[2], self.blockwise_threshold)
        return is_whole and not self._fuses(queries, keys)

    def _fuses(self, queries: Tensor, keys: Tensor) -> bool:
        """Keras's function has no dropout, and would round a position bias to 16 bits."""
        return not self.dropout and self.bias is None and has_fused_attention(queries, keys)

    def _needs_no_mask(self) -> bool:
        limits = (self.keys.padding_mask, self.keys.segment_ids, self.window, self.attention_mask)
        return all(each is None for each in limits) and (
            self.queries is self.keys or not self.causal
        )

    def _values(self, places: Places, queries: Tensor, *rest: Tensor) -> Tensor:
        visible = self._visible(places) if self._fuses(queries, rest[0]) else None
        if visible is None:
            return self._attend(places, queries, *rest)[0]
        has_key = ops.any(visible, axis=-1, keepdims=True)
        shape = (*ops.shape(visible)[:2], ops.shape(queries)[2], ops.shape(rest[0])[2])
        mask = ops.broadcast_to(ops.logical_or(visible, ops.logical_not(has_key)), shape)
        return self._fused(queries, *rest, mask=mask) * ops.cast(has_key, queries.dtype)

    def _fused(self, queries: Tensor, *memory: Tensor, **limits: Any) -> Tensor:
        if self.group_size > 1:  # with a single key head, PyTorch would keep all scores
            memory = tuple(ops.repeat(each, self.group_size, axis=1) for each in memory)
        by_token = (ops.transpose(each, (0, 2, 1, 3)) for each in (queries, *memory))
        attended = ops.dot_product_attention(*by_token, scale=self.scale, **limits)
        return ops.transpose(attended, (0, 2, 1, 3))

    def _attend(
        self, places: Places, queries: Tensor, keys: Tensor, values: Tensor, *bias_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        mask = self._mask(places, queries.shape[1], *bias_weights)
        return self._attend_under(mask, places, queries, keys, values)

    def _attend_under(
        self, mask: AdditiveMask, places: Places, queries: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = attention_scores(queries, keys, self.scale, mask, self.group_size)
        return _product(self._drop_out(scores, places), values, self.group_size), scores

    def _visible(self, places: Places) -> Tensor:
        return may_attend(
            places,
            self.keys,
            causal=self.causal,
            window=self.window,
            attention_mask=self.attention_mask,
        )

    def _mask(self, places: Places, heads: int, *bias_weights: Tensor) -> AdditiveMask:
        visible, bias = self._visible(places), None
        if self.bias is not None:
            distances = offsets(places.positions, self.keys.positions)
            bias = self.bias._bias(distances, heads, self.causal, *bias_weights)
        if visible is None:
            return AdditiveMask(bias, None)
        values = (ops.cast(visible, "float32") - 1) * 1e30
        has_key = ops.cast(ops.any(visible, axis=-1, keepdims=True), "float32")
        return AdditiveMask(values if bias is None else values + bias, has_key)

    def _drop_out(self, scores: Tensor, places: Places) -> Tensor:
        """Each score's fate is a hash of its place, so blocks and recomputation all agree."""
        if not self.dropout:
            return scores
        batch, heads = ops.shape(scores)[:2]
        head = ops.reshape(ops.arange(batch * heads, dtype="int32"), (batch, heads, 1, 1))
        query = hashing.combine(head, by_query(places.index))
        return drop_out(scores, self.dropout, self.seed, query, by_key(self.keys.index))

    def _blockwise(self, size: int, queries: Tensor, memory: KeysValues) -> Tensor:
        """`size` queries at a time. The gradient recomputes each block's scores, and keeps none."""
        batch, heads, length, head_dim = ops.shape(queries)
        inputs = (queries, *memory, *self._bias_weights())

        def one_block(start: Tensor) -> Tensor:
            # The last block repeats the last query; those outputs are cut off below.
            index = ops.minimum(start + ops.arange(size, dtype="int32"), length - 1)
            places = self.queries.take(index)

            def attend(queries: Tensor, *rest: Tensor) -> Tensor:
                return self._values(places, ops.take(queries, index, axis=2), *rest)

            return (attend if self.inference else keras.remat(attend))(*inputs)

        count = (length + size - 1) // size
        starts = ops.arange(count, dtype="int32") * size
        if self.inference:
            blocks = map_for_inference(
                one_block, starts, (batch, heads, size, head_dim), queries.dtype
            )
        else:
            blocks = ops.map(one_block, starts)
        joined = ops.transpose(blocks, (1, 2, 0, 3, 4))
        return ops.reshape(joined, (batch, heads, count * size, head_dim))[:, :, :length]
