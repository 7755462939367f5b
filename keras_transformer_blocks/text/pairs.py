"""Two texts as one row of ids, with each token's type. They are cut as transformers cuts them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.framing import enough_of, with_ids_around
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer


def room_for_pair(tokenizer: Tokenizer, max_length: int) -> int:
    room = max_length - tokenizer.frame_size - len(tokenizer.ids_between)
    if room < 2:
        raise invalid(
            "max_length", f"must be at least {max_length - room + 2} for a pair of texts."
        )
    return room


def _kept(first: Any, second: Any, room: int, xp: Any) -> tuple[Any, Any]:
    """The longer text loses tokens first. Where both lose some, it keeps the odd one."""
    share = xp.where(first > second, room - room // 2, room // 2)
    first = xp.minimum(first, xp.maximum(room - second, share))
    return first, xp.minimum(second, room - first)


def framed_pair(
    tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int], max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids and types for training, which may have no TensorFlow."""
    one, other = _kept(len(first), len(second), room_for_pair(tokenizer, max_length), np)
    front = [*tokenizer.ids_before, *first[:one], *tokenizer.ids_between]
    back = [*second[:other], *tokenizer.ids_after]
    return np.array(front + back, "int32"), np.repeat(
        [0, tokenizer.second_type], [len(front), len(back)]
    )


def tokenize_pairs(
    tokenizer: Tokenizer, firsts: tf.Tensor, seconds: tf.Tensor, max_length: int
) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids for each pair, their types, and whether it was cut."""
    both = tf.concat([firsts, seconds], axis=0)
    texts, is_part = enough_of(tokenizer, stripped(both), max_length)
    ids, count = tokenizer.tokenize(texts), tf.shape(firsts)[0]
    lengths = lengths_of(ids)
    room = room_for_pair(tokenizer, max_length)
    kept = tf.concat(_kept(lengths[:count], lengths[count:], room, tf), axis=0)
    ids = tf.gather(ids, tf.ragged.range(kept), batch_dims=1)
    front = with_ids_around(ids[:count], tokenizer.ids_before, tokenizer.ids_between)
    back = with_ids_around(ids[count:], (), tokenizer.ids_after)
    types = tf.concat([tf.zeros_like(front), tf.ones_like(back) * tokenizer.second_type], axis=1)
    was_cut = is_part | (kept < lengths)
    return tf.concat([front, back], axis=1), types, was_cut[:count] | was_cut[count:]
