"""From chunks of examples to ids for training, with a count of all that is left out."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from keras_transformer_blocks.data.batches.sequences import IdColumns
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.errors import UsageError, spelled, warn
from keras_transformer_blocks.tasks.inputs import unzip
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.pairs import framed_pair, in_step, kept_of_pair, room_for_pair
from keras_transformer_blocks.text.strings import SPACES, as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer

ANY_LENGTH = 2**30
_EXAMINED = 1000  # texts, for the characters that a tokenizer lacks


def in_parts(sequence: np.ndarray, max_length: int) -> list[np.ndarray]:
    return np.array_split(sequence, math.ceil(len(sequence) / max_length))


def fitting_length(sizes: Iterable[int], lengths: range, cap: int) -> int:
    """The first of `lengths`, doubled until it holds every size that is in them and within `cap`.

    If there is no choice, `sizes` are not read.
    """
    length, longest = lengths[0], min(lengths[-1], cap)
    for size in sizes if length < longest else ():
        while length < size <= longest:
            length = min(2 * length, longest)
    return length


class SentenceEncoder:
    """Gives sentences as a model reads them. `warn` reports on all that it was given."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, prefix: str = "") -> None:
        self._tokenizer, self.max_length, self._prefix = tokenizer, max_length, prefix
        self._texts = self._lossy = self._empty = 0
        self._suspects: set[str] = set()

    def is_empty(self, ids: Sized) -> bool:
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

    def windows(
        self, *sides: tuple[Sequence[str], str]
    ) -> tuple[list[int], list[list[np.ndarray]]]:
        """Each window's row and, for each side, its ids. A side is some texts and their prefix."""
        tokenizer, columns, heads = self._tokenizer, [], []
        for texts, prefix in sides:
            columns.append(framing.encode_sentences(tokenizer, texts, ANY_LENGTH, prefix))
            self._count(texts, columns[-1])
            self._empty += sum(map(self.is_empty, columns[-1]))
            (repeated,) = tokenizer.encode([prefix.rstrip()])
            heads.append(
                len(tokenizer.ids_before)
                + min(len(repeated), (self.max_length - tokenizer.frame_size) // 2)
            )
        rows, found, tail = [], [], len(tokenizer.ids_after)
        sizes = [self.max_length - head - tail for head in heads]
        for row, whole in enumerate(zip(*columns, strict=True)):
            bodies = [ids[: len(ids) - tail] for ids in whole]
            for inner in in_step(
                [ids[head:] for ids, head in zip(bodies, heads, strict=True)], sizes
            ):
                parts = zip(bodies, heads, inner, strict=True)
                found.append(
                    [
                        np.array([*ids[:head], *own, *tokenizer.ids_after], "int32")
                        for ids, head, own in parts
                    ]
                )
                rows.append(row)
        return rows, list(map(list, zip(*found, strict=True)))

    def pair_windows(self, pairs: Sequence[Pair]) -> tuple[list[int], list[list[np.ndarray]]]:
        """Each window's row, its ids, and their types. A pair counts as one text."""
        tokenizer, limit = self._tokenizer, self.max_length
        bare = [as_valid_text(text).strip(SPACES) for pair in pairs for text in pair]
        ids = tokenizer.encode(bare)
        both = list(zip(ids[::2], ids[1::2], strict=True))
        texts = list(map("".join, zip(bare[::2], bare[1::2], strict=True)))
        self._count(texts, [first + second for first, second in both])
        self._empty += sum(not (first and second) for first, second in both)
        rows, found = unzip(
            (row, framed_pair(tokenizer, first, second, limit))
            for row, pair in enumerate(both)
            for first, second in in_step(
                pair, kept_of_pair(len(pair[0]), len(pair[1]), room_for_pair(tokenizer, limit), np)
            )
        )
        return rows, list(unzip(found))

    def warn(self) -> None:
        if self._lossy:
            seen = sorted(self._suspects)
            alone = zip(seen, self._tokenizer.encode(seen), strict=True)
            unknown = [each for each, ids in alone if self._tokenizer.unknown_id in ids]
            examples = f", such as those with {' '.join(unknown[:12])}" if unknown else ""
            warn(
                f"The tokenizer reads parts of {self._lossy} of {self._texts} texts as "
                f"unknown{examples}."
            )
        if self._empty:
            warn(f"{self._empty} of {self._texts} texts are empty, and are used so.")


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
        warn(f"Left out {left_out.total()} of {total} pairs: {counts}.")
