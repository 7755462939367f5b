"""From chunks of examples to ids for training, with a count of all that is cut or left out."""

import collections
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.sequences import IdColumns
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.errors import UsageError, spelled
from keras_transformer_blocks.tasks.inputs import unzip
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.pairs import framed_pair, room_for_pair
from keras_transformer_blocks.text.strings import SPACES, as_strings, as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer

_EXAMINED = 1000  # texts, for the characters that a tokenizer lacks


def tokenize_all(
    tokenize: Callable[[tf.Tensor], tf.RaggedTensor], texts: Sequence[str]
) -> list[np.ndarray]:
    if not texts:
        return []
    ids = tokenize(as_strings(texts))
    return np.split(ids.flat_values.numpy(), ids.row_splits.numpy()[1:-1])


def in_parts(sequence: np.ndarray, max_length: int) -> list[np.ndarray]:
    return np.array_split(sequence, math.ceil(len(sequence) / max_length))


class SentenceEncoder:
    """Gives sentences as a model reads them. `warn` reports on all that it was given."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, prefix: str = "") -> None:
        self._tokenizer, self.max_length, self._prefix = tokenizer, max_length, prefix
        self._texts = self._lossy = self._empty = self._cut = 0
        self._suspects: set[str] = set()

    def is_empty(self, ids: np.ndarray) -> bool:
        return len(ids) == self._tokenizer.frame_size

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        """An over-long text has `max_length + 1` ids, so that it shows."""
        tokenizer = self._tokenizer
        rows = framing.encode_sentences(tokenizer, texts, self.max_length + 1, self._prefix)
        self._count(texts, rows)
        return [np.array(ids, "int32") for ids in rows]

    def _count(self, texts: Sequence[str], rows: Sequence[list[int]]) -> None:
        tokenizer = self._tokenizer
        self._texts += len(texts)
        if tokenizer.unknown_id is not None:
            for text, ids in zip(texts, rows, strict=True):
                if tokenizer.unknown_id in ids:
                    self._lossy += 1
                    if self._lossy <= _EXAMINED and isinstance(text, str):
                        self._suspects.update(text)

    def cut_ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        sequences, last = self.ids(texts), -1 - len(self._tokenizer.ids_after)
        self._empty += sum(map(self.is_empty, sequences))
        self._cut += sum(len(ids) > self.max_length for ids in sequences)
        return [np.delete(ids, last) if len(ids) > self.max_length else ids for ids in sequences]

    def cut_pairs(self, pairs: Sequence[Pair]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each pair's ids, and their types. A pair counts as one text."""
        tokenizer, limit = self._tokenizer, self.max_length
        bare = [as_valid_text(text).strip(SPACES) for pair in pairs for text in pair]
        rows = tokenizer.encode(bare)
        both = list(zip(rows[::2], rows[1::2], strict=True))
        texts = list(map("".join, zip(bare[::2], bare[1::2], strict=True)))
        self._count(texts, [first + second for first, second in both])
        self._empty += sum(not (first and second) for first, second in both)
        self._cut += sum(len(a) + len(b) > room_for_pair(tokenizer, limit) for a, b in both)
        return unzip(framed_pair(tokenizer, *each, limit) for each in both)

    def warn(self) -> None:
        if self._lossy:
            seen = sorted(self._suspects)
            alone = zip(seen, self._tokenizer.encode(seen), strict=True)
            unknown = [each for each, ids in alone if self._tokenizer.unknown_id in ids]
            examples = f", such as those with {' '.join(unknown[:12])}" if unknown else ""
            _warn(
                f"The tokenizer reads parts of {self._lossy} of {self._texts} texts as "
                f"unknown{examples}."
            )
        if self._empty:
            _warn(f"{self._empty} of {self._texts} texts are empty, and are used so.")
        if self._cut:
            _warn(
                f"Of {self._cut} of {self._texts} texts, only the first {self.max_length} tokens "
                f"are used. Raise {spelled('max_length')} to use more."
            )


def usable_pairs(
    chunks: Iterable[list[Any]], sources: SentenceEncoder, targets: SentenceEncoder
) -> Iterator[IdColumns]:
    """A translator must not learn from a cut sentence, so such a pair is left out.

    Any arrays after a pair's texts become further columns.
    """
    longest, total = sources.max_length, 0
    left_out: collections.Counter[str] = collections.Counter()
    too_long = f"of more than {longest} tokens (raise {spelled('max_length')} to keep them)"
    for chunk in chunks:
        total += len(chunk)
        columns: list[list[np.ndarray]] = [[] for _ in chunk[0]]
        firsts, seconds, *more = zip(*chunk, strict=True)
        for row in zip(sources.ids(firsts), targets.ids(seconds), *more, strict=True):
            source, target = row[:2]
            if sources.is_empty(source) or targets.is_empty(target):
                left_out["with an empty side"] += 1
            elif max(len(source), len(target)) > longest:
                left_out[too_long] += 1
            else:
                for column, values in zip(columns, row, strict=True):
                    column.append(values)
        yield columns
    sources.warn()
    targets.warn()
    counts = ", ".join(f"{left_out[reason]} {reason}" for reason in sorted(left_out, reverse=True))
    if left_out.total() == total:
        raise UsageError(f"None of the {total} pairs can be used: {counts}.")
    if left_out:
        _warn(f"Left out {left_out.total()} of {total} pairs: {counts}.")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
