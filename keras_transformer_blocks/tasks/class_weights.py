"""`class_weight` in a task's `fit`: by the labels' names, as a weight for each row or token."""

from collections.abc import Mapping

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch, Batches
from keras_transformer_blocks.errors import invalid


def weight_table(
    class_weight: Mapping[str, float] | str, count_of: Mapping[str, int]
) -> np.ndarray:
    labels, counts = list(count_of), np.array(list(count_of.values()))
    if isinstance(class_weight, str):  # balanced, by scikit-learn's formula
        return (counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))).astype("float32")
    if unknown := sorted(set(class_weight) - set(labels)):
        raise invalid("class_weight", f"names {unknown[:10]}, but the labels are {list(labels)}.")
    return np.array([class_weight.get(label, 1.0) for label in labels], "float32")


def weighted(batches: Batches, table: np.ndarray) -> Batches:
    def build(item: object, rng: np.random.Generator) -> Batch:
        inputs, labels = batches.build(item, rng)
        if labels.dtype.kind != "f":
            return inputs, labels, table[labels]  # a token without a label counts for nothing
        if labels.shape[1] == 1:  # one logit, for the classes 0 and 1
            return inputs, labels, table[(labels[:, 0] > 0.5).astype(int)]
        # A text with several labels gets the largest of their weights.
        weights = np.where(labels.any(axis=1), (labels * table).max(axis=1), np.float32(1))
        return inputs, labels, weights

    return batches._replace(build=build)
