"""The state of a decoder in a search: how it begins, and how each step changes it."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer_blocks.decoding.state import State
from keras_transformer_blocks.layers.attention import Attention
from keras_transformer_blocks.layers.dot_product import KeysValues
from keras_transformer_blocks.layers.masks import Places, count_positions
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models.cached_decoder import Attend, Context, run_decoder

_UNSEEN_SLOTS_WORTH_A_COPY = 12


class Cache(NamedTuple):
    """A `State.per_row`, with one slot for each token that some beam of the row has read.

    A beam is only a mask over those slots, and that mask is the `State.per_beam`. So a search
    reorders no keys or values, and a row's beams attend side by side, as its queries.
    """

    blocks: list[KeysValues]
    positions: tf.Tensor  # (rows, slots); -1 at padding
    context: tuple[Any, ...] = ()  # the encoder's keys and values, and its padding mask


def before_target(decoder: Decoder, context: tf.Tensor, context_padding_mask: tf.Tensor) -> State:
    rows = tf.shape(context)[0]
    memories = [block.cross_attention._keys_and_values(context) for block in decoder.blocks]
    positions = tf.zeros([rows, 0], tf.int32)
    cache = Cache(_empty(decoder, rows), positions, (memories, context_padding_mask))
    return State(cache, tf.zeros([rows, 0], tf.bool))


def after_prompt(decoder: Decoder, x: tf.Tensor, padding_mask: tf.Tensor) -> State:
    """`x` holds the prompts' embeddings, padded on the left."""
    places = Places.of(x, count_positions(padding_mask), padding_mask=padding_mask)
    attend = decoder.blocks[0].self_attention._dot_product(False, queries=places, keys=places)
    _, blocks = run_decoder(decoder, x, places.positions, _empty(decoder, tf.shape(x)[0]), attend)
    return State(Cache(blocks, tf.where(padding_mask, places.positions, -1)), padding_mask)


def _empty(decoder: Decoder, rows: tf.Tensor) -> list[KeysValues]:
    attention = decoder.blocks[0].self_attention
    empty = tf.zeros([rows, attention._key_heads, 0, attention._head_dim], attention.compute_dtype)
    return [KeysValues(empty, empty)] * decoder.num_layers


def advance(decoder: Decoder, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
    """Read one more token a beam: from `x` to the outputs, both (rows * beams, features)."""
    cache, seen = state
    rows, slots = tf.unstack(tf.shape(cache.positions))
    beams = tf.shape(x)[0] // rows
    new = tf.maximum(tf.reduce_max(cache.positions, axis=1, keepdims=True), -1) + 1
    seen = tf.reshape(seen, [rows, beams, slots])
    if decoder.options.sliding_window is not None:
        seen &= (new - cache.positions < decoder.options.sliding_window)[:, None]
    cache, seen = _without_unseen_slots(cache, seen)

    new = tf.tile(new, [1, beams])
    positions = tf.concat([cache.positions, new], axis=1)
    seen = tf.concat([seen, tf.eye(beams, batch_shape=[rows], dtype=tf.bool)], axis=2)
    # Slots are not in a beam's order, so positions also say which token is the earlier.
    queries, keys = Places(new, new), Places(positions, positions)
    block, context = decoder.blocks[0], None  # the blocks are alike
    attend = _attend(block.self_attention, queries, keys, seen)
    if cache.context:
        memories, real = cache.context
        source = Places.of(real, padding_mask=real)
        context = Context(_attend(block.cross_attention, queries, source), memories)
    x = tf.reshape(x, [rows, beams, x.shape[-1]])
    x, blocks = run_decoder(decoder, x, new, cache.blocks, attend, context)
    return x, State(Cache(blocks, positions, cache.context), tf.reshape(seen, [rows * beams, -1]))


def _without_unseen_slots(cache: Cache, seen: tf.Tensor) -> tuple[Cache, tf.Tensor]:
    """Beams soon share their past, so a row needs hardly more slots than one beam does."""
    in_use = tf.cast(tf.reduce_any(seen, axis=1), tf.int32)
    needed = tf.reduce_max(tf.reduce_sum(in_use, axis=1))
    unseen = tf.shape(in_use)[1] - needed

    def compacted() -> tuple[Any, ...]:
        # In steps of four, because oneDNN builds a kernel for each new shape.
        kept = tf.math.top_k(in_use, needed + unseen % 4).indices
        take = functools.partial(tf.gather, indices=kept, batch_dims=1)
        blocks = tf.nest.map_structure(functools.partial(take, axis=2), cache.blocks)
        return blocks, take(cache.positions, axis=1), take(seen, axis=2)

    blocks, positions, seen = tf.cond(
        unseen >= tf.maximum(_UNSEEN_SLOTS_WORTH_A_COPY, 3 * tf.shape(seen)[1]),
        compacted,
        lambda: (cache.blocks, cache.positions, seen),
    )
    return Cache(blocks, positions, cache.context), seen


def _attend(attention: Attention, queries: Places, keys: Places, mask: Any = None) -> Attend:
    dot_product = attention._dot_product(False, queries=queries, keys=keys, attention_mask=mask)
    return dot_product.for_many_layers(attention.num_heads)
