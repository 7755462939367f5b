"""Windows of a stream of ids, each with the ids one step ahead as its labels."""

import math

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batch, Batches, Batching
from keras_transformer_blocks.data.batches.sequences import Sequences


def stream_windows(parts: Sequences, length: int, batching: Batching, padding_id: int) -> Batches:
    """Batches of one shape, of the `parts` end to end. A pass has about as many tokens as they.

    Shuffled windows start at random places, and run on from the stream's end to its beginning.
    Others lie end to end.
    """
    size = int(parts.lengths.sum(dtype="int64"))
    length = min(length, size - 1)
    count = math.ceil((size - 1) / length)
    batch_size = batching.rows(length, count)
    steps = math.ceil(count / batch_size)

    def plan(rng: np.random.Generator) -> list[np.ndarray]:
        return np.split(batching.shuffled(np.arange(steps * batch_size) * length, rng), steps)

    def build(starts: np.ndarray, rng: np.random.Generator) -> Batch:
        if batching.shuffle:
            starts = starts + rng.integers(length, size=batch_size)
        places = starts[:, None] + np.arange(length + 1)
        windows = np.where(batching.shuffle | (places < size), parts.ids[places % size], padding_id)
        return windows[:, :-1], windows[:, 1:]

    return Batches(batching, steps, plan, build, shapes=1)


def overlapping_windows(
    stream: np.ndarray, length: int, padding_id: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids and labels, (windows, length), in which each id but the first is a label once."""
    stride = length // 2
    starts = np.arange(0, max(len(stream) - 1 - length, 0) + stride, stride)
    windows = np.append(stream, padding_id)[
        np.minimum(starts[:, None] + np.arange(length + 1), len(stream))
    ]
    labels = windows[:, 1:].copy()
    labels[1:, :-stride] = padding_id
    return windows[:, :-1], labels
