"""Batches of examples of like length, one to a row, for models that pool a row."""

from collections.abc import Callable

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch, Batches, Batching
from keras_transformer_blocks.data.batches.sequences import Sequences

_SHORTEST_BUCKET, _GROWTH = 12, 1.4


def bucketed(
    texts: Sequences,
    labels: Sequences,
    batching: Batching,
    padding_id: int,
    types: Sequences | None = None,
    has_floats: bool = False,
) -> Batches:
    """Batches of `(inputs, labels)`, with every example once per pass.

    A label is a class number or, with `has_floats`, the bits of a float32 for each output.
    """

    def build(examples: np.ndarray, width: int) -> Batch:
        ids, own = _padded(texts, examples, width, padding_id), labels.joined(examples)[0]
        own = own.view("float32").reshape(len(examples), -1) if has_floats else own
        if types is None:
            return ids, own
        return {"ids": ids, "token_types": _padded(types, examples, width, 0)}, own

    return _by_length(texts.lengths, batching, build)


def bucketed_pairs(
    firsts: Sequences, seconds: Sequences, batching: Batching, padding_id: int
) -> Batches:
    """Batches of `(ids, labels)`, in which the two rows of a pair share a label."""

    def build(examples: np.ndarray, width: int) -> Batch:
        one, other = (_padded(side, examples, width, padding_id) for side in (firsts, seconds))
        return np.concatenate([one, other]), np.tile(_groups(one, other), 2)

    lengths = np.maximum(firsts.lengths, seconds.lengths)
    # One pair alone would have nothing to be told apart from.
    return _by_length(lengths, batching._replace(tokens=batching.tokens // 2), build, fewest_rows=2)


def _groups(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """A pair takes the label of an earlier one with a text in common, which it must not repel."""
    label_of: dict[bytes, int] = {}
    labels = []
    for index, pair in enumerate(zip(firsts, seconds, strict=True)):
        keys = [ids.tobytes() for ids in pair]
        labels.append(min(label_of.get(key, index) for key in keys))
        label_of.update(dict.fromkeys(keys, labels[-1]))
    return np.array(labels, "int32")


def _padded(sequences: Sequences, examples: np.ndarray, width: int, padding_id: int) -> np.ndarray:
    ids = np.full((len(examples), width), padding_id, "int32")
    ids[np.arange(width) < sequences.lengths[examples, None]] = sequences.joined(examples)[0]
    return ids


def _by_length(
    lengths: np.ndarray,
    batching: Batching,
    build: Callable[[np.ndarray, int], Batch],
    fewest_rows: int = 1,
) -> Batches:
    numbers = np.ceil(np.log(np.maximum(lengths / _SHORTEST_BUCKET, 1)) / np.log(_GROWTH))
    buckets = []
    for number in np.unique(numbers):
        examples = np.flatnonzero(numbers == number)
        rows = max(batching.tokens // (_SHORTEST_BUCKET * _GROWTH**number), fewest_rows)
        buckets.append((examples, int(np.ceil(len(examples) / (rows * batching.parts)))))

    def plan(rng: np.random.Generator) -> list[tuple[np.ndarray, int]]:
        batches = []
        for examples, count in buckets:
            # Equal batches, so that no small remainder makes a noisy step.
            split = np.array_split(batching.shuffled(examples, rng), count)
            rows = -(-len(split[0]) // batching.shards) * batching.shards
            # Fused attention needs an even length.
            widest = min(-(-lengths[examples].max() // 2) * 2, lengths.max())
            for batch in split:
                if batching.has_few_shapes and (batching.shuffle or batching.shards > 1):
                    batch = np.resize(batch, rows)  # a few examples come twice
                batches.append((batch, widest if batching.has_few_shapes else lengths[batch].max()))
        return [batches[index] for index in batching.shuffled(np.arange(len(batches)), rng)]

    per_pass = sum(count for _, count in buckets)
    return Batches(batching, per_pass, plan, lambda item, _: build(*item))
