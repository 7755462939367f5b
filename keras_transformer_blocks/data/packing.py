"""Packing several examples into each row, for batches of few shapes with little padding."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching

_SHORTEST_ROW = 32
_ROW_MULTIPLE = 8
_POOL = 1024  # examples that are packed together; a larger pool is hardly fuller, and slower
# Attention's cost a token grows with the row, so a few long examples get long rows of their own.
# That second shape is traced again, which pays only for a real saving on enough data.
_SHARE_IN_USUAL_ROWS, _LEAST_SAVING, _FEWEST_BATCHES = 0.97, 24, 50

Rows = list[list[int]]  # the examples of each
LayOut = Callable[[Rows, int], tuple[dict[str, np.ndarray], np.ndarray]]  # to inputs and labels


def packed_pairs(
    sources: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    batching: Batching,
    *,
    start_id: int,
    padding_id: int,
) -> tf.data.Dataset:
    """Batches of `(inputs, labels)` for `Transformer`, with every example once per pass.

    `sources` and `labels` hold each example's ids, with its end id.
    """

    def lay_out(rows: Rows, length: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        source_ids, source_segments, source_positions = _lay_out(sources, rows, length, padding_id)
        label_ids, target_segments, target_positions = _lay_out(labels, rows, length, padding_id)
        target_ids = np.where(target_positions == 0, start_id, np.roll(label_ids, 1, axis=1))
        inputs = {
            "source_ids": source_ids,
            "source_segment_ids": source_segments,
            "source_positions": source_positions,
            "target_ids": np.where(target_segments == 0, padding_id, target_ids).astype("int32"),
            "target_segment_ids": target_segments,
            "target_positions": target_positions,
        }
        return inputs, label_ids

    return _packed((sources, labels), lay_out, batching)


def packed_sequences(
    sequences: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    batching: Batching,
    padding_id: int,
    padding_label: int,
) -> tf.data.Dataset:
    """As `packed_pairs`, for a model with one input and a label for each id."""

    def lay_out(rows: Rows, length: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        ids, segment_ids, positions = _lay_out(sequences, rows, length, padding_id)
        label_ids, _, _ = _lay_out(labels, rows, length, padding_label)
        return {"ids": ids, "segment_ids": segment_ids, "positions": positions}, label_ids

    return _packed((sequences,), lay_out, batching)


def _packed(
    sides: Sequence[Sequence[np.ndarray]], lay_out: LayOut, batching: Batching
) -> tf.data.Dataset:
    lengths = np.array([list(map(len, side)) for side in sides]).T
    rng, parts = np.random.default_rng(batching.seed), []
    for examples in _usual_and_long(lengths.max(axis=1), batching):
        row_length = _row_length(lengths[examples].max())
        order = rng.permutation(examples) if batching.shuffle else examples
        rows = assign_rows(lengths, row_length, order)
        batch_size = min(max(batching.tokens // row_length, 1), len(rows))
        # Empty rows fill the last batch, because another shape would not run under XLA.
        rows += [[] for _ in range(-len(rows) % batch_size)]
        dataset = batching.shuffled(tf.data.Dataset.from_tensor_slices(lay_out(rows, row_length)))
        parts.append(dataset.batch(batch_size, drop_remainder=True))
    return parts[0] if len(parts) == 1 else _interleaved(parts, batching)


def _row_length(longest: float) -> int:
    return max(_SHORTEST_ROW, math.ceil(longest / _ROW_MULTIPLE) * _ROW_MULTIPLE)


def _usual_and_long(lengths: np.ndarray, batching: Batching) -> list[np.ndarray]:
    """The examples, in one group or in two."""
    usual = _row_length(np.quantile(lengths, _SHARE_IN_USUAL_ROWS))
    is_large = lengths[lengths <= usual].sum() >= _FEWEST_BATCHES * batching.tokens
    if not (batching.shuffle and is_large and _row_length(lengths.max()) - usual >= _LEAST_SAVING):
        return [np.arange(len(lengths))]
    order = np.argsort(-lengths, kind="stable")
    # A batch of only a few tokens would give a noisy step.
    for_half_a_batch = np.searchsorted(np.cumsum(lengths[order]), batching.tokens / 2) + 1
    count = max(np.count_nonzero(lengths > usual), for_half_a_batch)
    return [order[count:], order[:count]]


def _interleaved(parts: list[tf.data.Dataset], batching: Batching) -> tf.data.Dataset:
    """One batch of each, so that XLA compiles the usual shape; then the rest in random order."""
    first = np.arange(len(parts), dtype="int64")
    rest = tf.data.Dataset.from_tensor_slices(np.repeat(first, [len(part) - 1 for part in parts]))
    turns = tf.data.Dataset.from_tensor_slices(first).concatenate(batching.shuffled(rest))
    mixed = tf.data.Dataset.choose_from_datasets(parts, turns)
    return mixed.apply(tf.data.experimental.assert_cardinality(len(turns)))


def assign_rows(lengths: np.ndarray, row_length: int, order: np.ndarray) -> Rows:
    """Group examples so that each group fits a row on every side: first fit, longest first.

    `lengths` is (examples, sides). `order` lists those to pack, pool after pool.
    """
    rows: Rows = []
    for start in range(0, len(order), _POOL):
        pool = order[start : start + _POOL]
        pool_rows: Rows = [[] for _ in pool]
        room = np.full((len(pool), lengths.shape[1]), row_length)
        for example in pool[np.argsort(-lengths[pool].max(axis=1), kind="stable")]:
            row = int((room >= lengths[example]).all(axis=1).argmax())
            room[row] -= lengths[example]
            pool_rows[row].append(int(example))
        rows += filter(None, pool_rows)
    return rows


def _lay_out(
    sequences: Sequence[np.ndarray], rows: Rows, row_length: int, padding_id: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, segment ids (from 1; 0 at padding) and positions, each (rows, row_length)."""
    ids = np.full((len(rows), row_length), padding_id, "int32")
    segment_ids, positions = np.zeros_like(ids), np.zeros_like(ids)
    for row, examples in enumerate(rows):
        end = 0
        for segment, example in enumerate(examples, 1):
            start, end = end, end + len(sequences[example])
            ids[row, start:end] = sequences[example]
            segment_ids[row, start:end] = segment
            positions[row, start:end] = np.arange(end - start)
    return ids, segment_ids, positions
