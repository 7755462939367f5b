"""Tokenized examples on disk. Only the place and length of each sequence are in memory."""

import array
from collections.abc import Iterable, Sequence

import numpy as np

from keras_transformer_blocks.data.storage import Storage

# Such as some examples' source ids, and their target ids
IdColumns = Sequence[Sequence[np.ndarray]]
_ID_BYTES = 4


class Sequences:
    """One sequence of int32 for each example. `ids` has those of all columns, end to end."""

    def __init__(self, ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.ids, self._starts, self.lengths = ids, starts, lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self._starts[index] :][: self.lengths[index]]

    def joined(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids of these examples end to end, and each id's position in its own."""
        positions = counted_within(lengths := self.lengths[examples])
        return self.ids[np.repeat(self._starts[examples], lengths) + positions], positions


def counted_within(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... in each of some groups: [0, 1, 0, 1, 2] for the sizes [2, 3]."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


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
    ids = storage.mapped("<i4")
    return [Sequences(ids, *column) for column in zip(starts.T, lengths.T, strict=True)]


def stored_bytes(lengths: np.ndarray) -> int:
    return _ID_BYTES * int(lengths.sum(dtype="int64"))
