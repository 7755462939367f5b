"""Packing several examples into each row, for batches of one shape with little padding."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching

_SHORTEST_ROW = 32
_ROW_MULTIPLE = 8
_POOL = 1024  # examples that are packed together; a larger pool is hardly fuller, and slower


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
    rows, row_length, batch_size = _plan((sources, labels), batching)
    source_ids, source_segments, source_positions = _lay_out(sources, rows, row_length, padding_id)
    label_ids, target_segments, target_positions = _lay_out(labels, rows, row_length, padding_id)
    target_ids = np.where(target_positions == 0, start_id, np.roll(label_ids, 1, axis=1))
    inputs = {
        "source_ids": source_ids,
        "source_segment_ids": source_segments,
        "source_positions": source_positions,
        "target_ids": np.where(target_segments == 0, padding_id, target_ids).astype("int32"),
        "target_segment_ids": target_segments,
        "target_positions": target_positions,
    }
    return _batches(inputs, label_ids, batch_size, batching)


def packed_sequences(
    sequences: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    batching: Batching,
    padding_id: int,
    padding_label: int,
) -> tf.data.Dataset:
    """As `packed_pairs`, for a model with one input and a label for each id."""
    rows, row_length, batch_size = _plan((sequences,), batching)
    ids, segment_ids, positions = _lay_out(sequences, rows, row_length, padding_id)
    inputs = {"ids": ids, "segment_ids": segment_ids, "positions": positions}
    label_ids, _, _ = _lay_out(labels, rows, row_length, padding_label)
    return _batches(inputs, label_ids, batch_size, batching)


def _plan(
    sides: Sequence[Sequence[np.ndarray]], batching: Batching
) -> tuple[list[list[int]], int, int]:
    """The examples of each row, the length of a row, and the rows in a batch."""
    lengths = np.array([list(map(len, side)) for side in sides]).T
    row_length = max(_SHORTEST_ROW, math.ceil(lengths.max() / _ROW_MULTIPLE) * _ROW_MULTIPLE)
    rng = np.random.default_rng(batching.seed)
    rows = assign_rows(
        lengths, row_length, rng.permutation(len(lengths)) if batching.shuffle else None
    )
    batch_size = min(max(batching.tokens // row_length, 1), len(rows))
    # Empty rows fill the last batch, because another shape would not run under XLA.
    return rows + [[] for _ in range(-len(rows) % batch_size)], row_length, batch_size


def _batches(
    inputs: dict[str, np.ndarray], labels: np.ndarray, batch_size: int, batching: Batching
) -> tf.data.Dataset:
    rows = batching.shuffled(tf.data.Dataset.from_tensor_slices((inputs, labels)))
    return rows.batch(batch_size, drop_remainder=True)


def assign_rows(lengths: np.ndarray, row_length: int, order: np.ndarray | None) -> list[list[int]]:
    """Group examples so that each group fits a row on every side: first fit, longest first.

    `lengths` is (examples, sides). Pools are taken in `order`.
    """
    order = np.arange(len(lengths)) if order is None else order
    rows: list[list[int]] = []
    for start in range(0, len(order), _POOL):
        pool = order[start : start + _POOL]
        pool_rows: list[list[int]] = [[] for _ in pool]
        room = np.full((len(pool), lengths.shape[1]), row_length)
        for example in pool[np.argsort(-lengths[pool].max(axis=1), kind="stable")]:
            row = int((room >= lengths[example]).all(axis=1).argmax())
            room[row] -= lengths[example]
            pool_rows[row].append(int(example))
        rows += filter(None, pool_rows)
    return rows


def _lay_out(
    sequences: Sequence[np.ndarray], rows: list[list[int]], row_length: int, padding_id: int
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
