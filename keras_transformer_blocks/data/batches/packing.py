"""Packing several examples into each row, for batches of few shapes with little padding."""

import array
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch, Batches, Batching
from keras_transformer_blocks.data.batches.sequences import Sequences, counted_within

_SHORTEST_ROW = 32
_ROW_MULTIPLE = 8
_POOL = 1024  # examples that are packed together; a larger pool is hardly fuller, and slower
# Attention's cost a token grows with the row, so a few long examples get long rows of their own.
# That second shape is traced again, which pays only for a real saving on enough data.
_SHARE_IN_USUAL_ROWS, _FEWEST_BATCHES = 0.97, 50


class Rows(NamedTuple):
    """Of one batch."""

    examples: np.ndarray  # row after row
    counts: np.ndarray  # of each row's examples


class _Shape(NamedTuple):
    """All rows of one length. Row `i` has `examples[starts[i] : starts[i + 1]]`."""

    row_length: int
    batch_size: int
    examples: np.ndarray
    starts: np.ndarray


def packed_pairs(
    sources: Sequences,
    labels: Sequences,
    batching: Batching,
    skipped: Sequences | None = None,
    *,
    start_id: int,
    padding_id: int,
) -> Batches:
    """Batches of `(inputs, labels)` for `Transformer`, with every example once per pass.

    `sources` and `labels` hold each example's ids, with its end id. `skipped` holds how many of its
    first labels the model only reads.
    """

    def lay_out(rows: Rows, length: int) -> Batch:
        source_ids, source_segments, source_positions = _lay_out(sources, rows, length, padding_id)
        label_ids, target_segments, target_positions = _lay_out(labels, rows, length, padding_id)
        target_ids = decoder_ids(label_ids, target_segments, target_positions, start_id, padding_id)
        inputs = {
            "source_ids": source_ids,
            "source_segment_ids": source_segments,
            "source_positions": source_positions,
            "target_ids": target_ids,
            "target_segment_ids": target_segments,
            "target_positions": target_positions,
        }
        if skipped is not None:
            counts = np.repeat(skipped.joined(rows.examples)[0], labels.lengths[rows.examples])
            is_real = target_segments > 0
            is_read = target_positions[is_real] < counts
            label_ids[is_real] = np.where(is_read, padding_id, label_ids[is_real])
        return inputs, label_ids

    return _packed(np.stack([sources.lengths, labels.lengths], axis=1), lay_out, batching)


def decoder_ids(
    labels: np.ndarray, segments: np.ndarray, positions: np.ndarray, start_id: int, padding_id: int
) -> np.ndarray:
    """What the decoder reads before each label."""
    ids = np.where(positions == 0, start_id, np.roll(labels, 1, axis=1))
    return np.where(segments == 0, padding_id, ids).astype("int32")


def packed_sequences(
    sequences: Sequences, labels: Sequences, batching: Batching, padding_id: int, padding_label: int
) -> Batches:
    """As `packed_pairs`, for a model with one input and a label for each id."""

    def lay_out(rows: Rows, length: int) -> Batch:
        ids, segment_ids, positions = _lay_out(sequences, rows, length, padding_id)
        label_ids, _, _ = _lay_out(labels, rows, length, padding_label)
        return {"ids": ids, "segment_ids": segment_ids, "positions": positions}, label_ids

    return _packed(sequences.lengths[:, None], lay_out, batching)


def _packed(
    lengths: np.ndarray, lay_out: Callable[[Rows, int], Batch], batching: Batching
) -> Batches:
    longest, rng, shapes = lengths.max(axis=1), batching.random(), []
    for group in _usual_and_long(longest, batching):
        row_length = _row_length(longest[group].max())
        examples, starts = assign_rows(lengths, row_length, batching.shuffled(group, rng))
        batch_size = batching.rows(row_length, len(starts) - 1)
        # Empty rows fill the last batch, because another shape would not run under XLA.
        starts = np.pad(starts, (0, -(len(starts) - 1) % batch_size), mode="edge")
        shapes.append(_Shape(row_length, batch_size, examples, starts))

    def plan(rng: np.random.Generator) -> list[tuple[_Shape, np.ndarray]]:
        """One batch of each shape, so that XLA compiles the usual one; then the rest."""
        firsts, rest = [], []
        for shape in shapes:
            rows = batching.shuffled(np.arange(len(shape.starts) - 1), rng)
            first, *others = ((shape, batch) for batch in rows.reshape(-1, shape.batch_size))
            firsts.append(first)
            rest += others
        return [*firsts, *(rest[index] for index in batching.shuffled(np.arange(len(rest)), rng))]

    def build(item: tuple[_Shape, np.ndarray], _: np.random.Generator) -> Batch:
        (row_length, _size, examples, starts), rows = item
        counts = starts[rows + 1] - starts[rows]
        places = np.repeat(starts[rows], counts) + counted_within(counts)
        return lay_out(Rows(examples[places], counts), row_length)

    count = sum((len(shape.starts) - 1) // shape.batch_size for shape in shapes)
    return Batches(batching, count, plan, build, len(shapes))


def _row_length(longest: float) -> int:
    return max(_SHORTEST_ROW, math.ceil(longest / _ROW_MULTIPLE) * _ROW_MULTIPLE)


def _usual_and_long(lengths: np.ndarray, batching: Batching) -> list[np.ndarray]:
    """The examples, in one group or in two."""
    usual = _row_length(np.quantile(lengths, _SHARE_IN_USUAL_ROWS))
    tokens = batching.tokens * batching.parts
    is_large = lengths[lengths <= usual].sum() >= _FEWEST_BATCHES * tokens
    saves = _row_length(lengths.max()) - usual >= batching.least_saving
    if not (batching.shuffle and is_large and saves):
        return [np.arange(len(lengths))]
    order = np.argsort(-lengths, kind="stable")
    # A batch of only a few tokens would give a noisy step.
    for_half_a_batch = np.searchsorted(np.cumsum(lengths[order]), tokens / 2) + 1
    count = max(np.count_nonzero(lengths > usual), for_half_a_batch)
    return [order[count:], order[:count]]


def assign_rows(
    lengths: np.ndarray, row_length: int, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Group examples so that each group fits a row on every side: first fit, longest first.

    `lengths` is (examples, sides). `order` lists those to pack, pool after pool. The result is
    the examples row after row, and where each row starts and the last one ends.
    """
    examples, starts = array.array("q"), array.array("q", [0])
    for start in range(0, len(order), _POOL):
        pool = order[start : start + _POOL]
        rows: list[list[int]] = [[] for _ in pool]
        room = np.full((lengths.shape[1], len(pool)), row_length)
        for example in pool[np.argsort(-lengths[pool].max(axis=1), kind="stable")].tolist():
            row = (room >= lengths[example, :, None]).all(axis=0).argmax()
            room[:, row] -= lengths[example]
            rows[row].append(example)
        for members in filter(None, rows):
            examples.extend(members)
            starts.append(len(examples))
    return np.frombuffer(examples, "int64"), np.frombuffer(starts, "int64")


def _lay_out(
    sequences: Sequences, rows: Rows, row_length: int, padding_id: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, segment ids (from 1; 0 at padding) and positions, each (rows, row_length)."""
    own_ids, own_positions = sequences.joined(rows.examples)
    lengths = sequences.lengths[rows.examples]
    ends = np.append(0, np.cumsum(lengths))[np.cumsum(rows.counts)]
    is_real = np.arange(row_length) < np.diff(ends, prepend=0)[:, None]
    ids = np.full(is_real.shape, padding_id, "int32")
    segment_ids, positions = np.zeros_like(ids), np.zeros_like(ids)
    ids[is_real], positions[is_real] = own_ids, own_positions
    segment_ids[is_real] = np.repeat(counted_within(rows.counts) + 1, lengths)
    return ids, segment_ids, positions
