"""Changes to a batch of packed pairs, for a translator that sees each pair many times."""

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch
from keras_transformer_blocks.data.batches.packing import decoder_ids

_OTHER = {"source": "target", "target": "source"}


def in_both_directions(
    batch: Batch, rng: np.random.Generator, start_id: int, padding_id: int
) -> Batch:
    """Half of the rows translate their targets into their sources (Ding et al. 2021)."""
    inputs, labels = batch
    turned = {
        f"{side}_{name}": inputs[f"{other}_{name}"]
        for side, other in _OTHER.items()
        for name in ("segment_ids", "positions")
    }
    places = (inputs["source_segment_ids"], inputs["source_positions"])
    turned["target_ids"] = decoder_ids(inputs["source_ids"], *places, start_id, padding_id)
    turned["source_ids"], is_turned = labels, rng.random((len(labels), 1)) < 0.5
    mixed = {name: np.where(is_turned, turned[name], old) for name, old in inputs.items()}
    return mixed, np.where(is_turned, inputs["source_ids"], labels)


def with_random_tokens(batch: Batch, rng: np.random.Generator, share: float, ids: range) -> Batch:
    """A share of the inputs among `ids` become any other (Takase and Kiyono 2021)."""
    inputs = dict(batch[0])
    for name in ("source_ids", "target_ids"):
        old = inputs[name]
        is_replaced = (old >= ids.start) & (rng.random(old.shape) < share)
        others = rng.integers(ids.start, ids.stop, old.shape, old.dtype)
        inputs[name] = np.where(is_replaced, others, old)
    return inputs, batch[1]
