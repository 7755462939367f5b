"""Hiding tokens for a masked language model to find, at the rates of Devlin et al. 2019."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching

_CHOSEN = 0.15
# Of the chosen. The rest stay, because a model that is carried into another task sees no masks.
_MASKED, _REPLACED = 0.8, 0.1


def with_hidden_tokens(
    packed: tf.data.Dataset, batching: Batching, is_text: np.ndarray, mask_id: int, padding_id: int
) -> tf.data.Dataset:
    """Only the chosen tokens keep their label. `is_text` says for each id whether it may be one."""
    text_ids = np.flatnonzero(is_text).astype("int32")

    def hide(batch: Any, seed: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        inputs, ids = batch
        choice, fate, other = tf.unstack(tf.random.stateless_uniform([3, *ids.shape], seed))
        choice = tf.where(tf.gather(is_text, ids), choice, 2.0)
        chosen = (choice < 1) & (choice <= tf.maximum(_CHOSEN, tf.reduce_min(choice)))  # never none
        others = tf.gather(text_ids, tf.cast(other * (len(text_ids) - 1), tf.int32))
        shown = tf.where(fate < _MASKED, mask_id, tf.where(fate < _MASKED + _REPLACED, others, ids))
        return {**inputs, "ids": tf.where(chosen, shown, ids)}, tf.where(chosen, ids, padding_id)

    return batching.with_seeds(packed).map(hide)
