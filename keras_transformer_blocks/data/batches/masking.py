"""Hiding tokens for a masked language model to find, at the rates of Devlin et al. 2019."""

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch, Batches

_CHOSEN = 0.15
# Of the chosen. The rest stay, because a model that is carried into another task sees no masks.
_MASKED, _REPLACED = 0.8, 0.1


def with_hidden_tokens(
    packed: Batches, is_text: np.ndarray, mask_id: int, padding_id: int
) -> Batches:
    """Only the chosen tokens keep their label. `is_text` says for each id whether it may be one."""
    text_ids = np.flatnonzero(is_text).astype("int32")

    def hidden(batch: Batch, _step: int, rng: np.random.Generator) -> Batch:
        inputs, ids = batch
        choice, fate = rng.random((2, *ids.shape))
        choice = np.where(is_text[ids], choice, 2.0)
        chosen = (choice < 1) & (choice <= max(_CHOSEN, choice.min()))  # never none
        others = rng.choice(text_ids, ids.shape)
        shown = np.where(fate < _MASKED, mask_id, np.where(fate < _MASKED + _REPLACED, others, ids))
        return {**inputs, "ids": np.where(chosen, shown, ids)}, np.where(chosen, ids, padding_id)

    return packed._replace(change=hidden)
