"""The state of a decoder in a search: how it begins, and how each step changes it."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer_blocks.decoding.state import State
from keras_transformer_blocks.layers.attention import Attention
from keras_transformer_blocks.layers.dot_product import KeysValues
from keras_transformer_blocks.layers.masks import Places, count_positions
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models.cached_decoder import Attend, Context, Store, run_decoder

_CHUNK = 16  # slots. The cache takes few sizes, because oneDNN builds kernels for each.


class Cache(NamedTuple):
    """A `State.per_row`, with one slot for each token that some beam of the row has read.

    A beam is only a mask over those slots, and that mask is the `State.per_beam`. So a search
    reorders no keys or values, and a row's beams attend side by side, as its queries.
    """

    blocks: list[KeysValues]  # with room for more slots
    positions: tf.Tensor  # (rows, slots); -1 at padding
    context: tuple[Any, ...] = ()  # the encoder's keys and values, and its padding mask


def before_target(decoder: Decoder, context: tf.Tensor, context_padding_mask: tf.Tensor) -> State:
    rows = tf.shape(context)[0]
    memories = [block.cross_attention._keys_and_values(context) for block in decoder.blocks]
    attention, positions = decoder.blocks[0].self_attention, tf.zeros([rows, 0], tf.int32)
    room = tf.zeros(
        [rows, attention._key_heads, _CHUNK, attention._head_dim], attention.compute_dtype
    )
    cache = Cache(
        [KeysValues(room, room)] * decoder.num_layers, positions, (memories, context_padding_mask)
    )
    return State(cache, tf.zeros([rows, 0], tf.bool))


def after_prompt(decoder: Decoder, x: tf.Tensor, padding_mask: tf.Tensor) -> State:
    """`x` holds the prompts' embeddings, padded on the left."""
    places = Places.of(x, count_positions(padding_mask), padding_mask=padding_mask)
    attend = decoder.blocks[0].self_attention._dot_product(False, queries=places, keys=places)
    _, blocks = run_decoder(decoder, x, places.positions, lambda _, new: new, attend)
    return State(Cache(blocks, tf.where(padding_mask, places.positions, -1)), padding_mask)


def advance(decoder: Decoder, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
    """Read one more token a beam: from `x` to the outputs, both (rows * beams, features)."""
    cache, seen = state
    rows, slots = tf.unstack(tf.shape(cache.positions))
    beams = tf.shape(x)[0] // rows
    new = tf.maximum(tf.reduce_max(cache.positions, axis=1, keepdims=True), -1) + 1
    seen = tf.reshape(seen, [rows, beams, slots])
    if decoder.options.sliding_window is not None:
        seen &= (new - cache.positions < decoder.options.sliding_window)[:, None]
    cache, seen = _with_room(cache, seen)
    used, room = tf.shape(seen)[2], tf.shape(cache.blocks[0].keys)[2]

    new = tf.tile(new, [1, beams])
    positions = tf.concat([cache.positions, new], axis=1)
    seen = tf.concat([seen, tf.eye(beams, batch_shape=[rows], dtype=tf.bool)], axis=2)
    free = [0, room - used - beams]
    every, mask = tf.pad(positions, [[0, 0], free]), tf.pad(seen, [[0, 0], [0, 0], free])
    # Slots are not in a beam's order, so positions also say which token is the earlier.
    queries, keys = Places(new, new), Places(every, every)
    block, context = decoder.blocks[0], None  # the blocks are alike
    attend = _attend(block.self_attention, queries, keys, mask)
    if cache.context:
        memories, real = cache.context
        source = Places.of(real, padding_mask=real)
        context = Context(_attend(block.cross_attention, queries, source), memories)

    x = tf.reshape(x, [rows, beams, x.shape[-1]])
    store = _in_place(cache.blocks, block.self_attention, used, beams, room)
    x, blocks = run_decoder(decoder, x, new, store, attend, context)
    return x, State(Cache(blocks, positions, cache.context), tf.reshape(seen, [rows * beams, -1]))


def _in_place(
    blocks: list[KeysValues],
    attention: Attention,
    start: tf.Tensor,
    count: tf.Tensor,
    room: tf.Tensor,
) -> Store:
    """Writes `count` slots from `start` on. In a graph that copies nothing else."""
    width = attention._head_dim
    # As matrices, which TensorFlow indexes faster.
    begin, end, whole, part, shape = map(
        tf.stack,
        (
            [0, start * width],
            [0, (start + count) * width],
            [-1, room * width],
            [-1, count * width],
            [-1, attention._key_heads, room, width],
        ),
    )

    def write(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        old, new = tf.reshape(old, whole), tf.reshape(new, part)
        written = tf.raw_ops.TensorStridedSliceUpdate(
            input=old, begin=begin, end=end, strides=[1, 1], value=new, end_mask=1
        )
        return tf.reshape(written, shape)

    return lambda index, heads: KeysValues(*map(write, blocks[index], heads))


def _with_room(cache: Cache, seen: tf.Tensor) -> tuple[Cache, tf.Tensor]:
    """Copies a full cache, without the slots that no beam sees. Beams soon share most of a past."""
    _, beams, used = tf.unstack(tf.shape(seen))

    def copied() -> tuple[Any, ...]:
        in_use = tf.cast(tf.reduce_any(seen, axis=1), tf.int32)
        needed = tf.reduce_max(tf.reduce_sum(in_use, axis=1))
        kept = tf.math.top_k(in_use, needed).indices
        room = (needed + 3 * beams) // _CHUNK * _CHUNK + _CHUNK
        filled = tf.pad(kept, [[0, 0], [0, room - needed]])
        take = functools.partial(tf.gather, batch_dims=1)
        blocks = tf.nest.map_structure(lambda heads: take(heads, filled, axis=2), cache.blocks)
        return blocks, take(cache.positions, kept, axis=1), take(seen, kept, axis=2)

    fits = used + beams <= tf.shape(cache.blocks[0].keys)[2]
    blocks, positions, seen = tf.cond(fits, lambda: (cache.blocks, cache.positions, seen), copied)
    return Cache(blocks, positions, cache.context), seen


def _attend(attention: Attention, queries: Places, keys: Places, mask: Any = None) -> Attend:
    dot_product = attention._dot_product(False, queries=queries, keys=keys, attention_mask=mask)
    return dot_product.for_many_layers(attention.num_heads)
