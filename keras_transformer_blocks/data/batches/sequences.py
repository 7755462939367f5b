"""Tokenized examples on disk. Only the place and length of each sequence are in memory."""

import array
from collections.abc import Iterable, Sequence

import numpy as np

from keras_transformer_blocks.data.storage import Storage

# Such as some examples' source ids, and their target ids
IdColumns = Sequence[Sequence[np.ndarray]]
_ID_BYTES = 4


class Sequences:
    """One sequence of int32 for each example."""

    def __init__(self, storage: Storage, starts: np.ndarray, lengths: np.ndarray) -> None:
        self._storage, self._starts, self.lengths = storage, starts, lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.span(int(self._starts[index]), int(self.lengths[index]))

    def span(self, start: int, length: int) -> np.ndarray:
        """Of all that is stored, end to end. It is shorter where that ends."""
        return np.frombuffer(self._storage.read(_ID_BYTES * start, _ID_BYTES * length), "<i4")


def write_sequences(chunks: Iterable[IdColumns], storage: Storage) -> np.ndarray:
    """Return their lengths, (examples, columns)."""
    lengths, width = array.array("i"), 1
    for columns in chunks:
        width = len(columns)
        sequences = [sequence for example in zip(*columns, strict=True) for sequence in example]
        lengths.extend(map(len, sequences))
        if sequences:
            storage.append(np.concatenate(sequences).astype("<i4").tobytes())
    return np.frombuffer(lengths, "int32").reshape(-1, width)


def read_sequences(storage: Storage, lengths: np.ndarray) -> list[Sequences]:
    """The columns that `write_sequences` wrote."""
    starts = np.cumsum(lengths, dtype="int64").reshape(lengths.shape)
    starts -= lengths
    return [Sequences(storage, *column) for column in zip(starts.T, lengths.T, strict=True)]


def stored_bytes(lengths: np.ndarray) -> int:
    return _ID_BYTES * int(lengths.sum(dtype="int64"))
