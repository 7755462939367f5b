"""Between Python lists of text and the batches that TensorFlow functions take."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.pairs import Pair
from keras_transformer_blocks.text.strings import as_strings

_MOST_ROWS = 64
_MOST_CHARACTERS = 8192  # rows times the longest row, which bounds a batch's memory
_TOKENIZED_AT_ONCE = 10_000


def as_list(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise ValueError("Give a list of texts, even for one: `[text]`.")
    rows = list(texts)
    for index, text in enumerate(rows):
        if not isinstance(text, str | bytes):
            raise ValueError(f"Row {index} is not text: {text!r}.")
    return rows


def unzip(pairs: Iterable[Pair]) -> tuple[list[str], list[str]]:
    rows = list(pairs)
    for index, pair in enumerate(rows):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(
                f"Row {index} is not a `(source, target)` pair. From two lists, make pairs with "
                "`zip(sources, targets, strict=True)`."
            )
    return as_list(pair[0] for pair in rows), as_list(pair[1] for pair in rows)


def tokenize_all(
    tokenize: Callable[[tf.Tensor], tf.RaggedTensor], texts: Sequence[str]
) -> list[np.ndarray]:
    sequences = []
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        ids = tokenize(as_strings(texts[start : start + _TOKENIZED_AT_ONCE]))
        sequences += np.split(ids.flat_values.numpy(), ids.row_splits.numpy()[1:-1])
    return sequences


def usable_pairs(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], max_length: int
) -> np.ndarray:
    """The indices of the pairs to train on. Each sequence includes its end id."""
    if not sources:
        raise ValueError("There are no pairs. An iterator such as `zip` can be read only once.")
    lengths = np.array([list(map(len, sources)), list(map(len, targets))])
    empty = lengths.min(axis=0) == 1
    too_long = ~empty & (lengths.max(axis=0) > max_length)
    reasons = {
        "with an empty side": empty,
        f"of more than {max_length} tokens (raise `max_length` to keep them)": too_long,
    }
    counts = ", ".join(f"{rows.sum()} {reason}" for reason, rows in reasons.items() if rows.any())
    usable = np.flatnonzero(~(empty | too_long))
    if not usable.size:
        raise ValueError(f"None of the {len(sources)} pairs can be used: {counts}.")
    if counts:
        left_out = len(sources) - usable.size
        warnings.warn(f"Left out {left_out} of {len(sources)} pairs: {counts}.", stacklevel=3)
    return usable


def map_rows(
    function: Callable[..., Mapping[str, tf.Tensor]], *columns: Sequence[str]
) -> list[dict[str, Any]]:
    """Apply `function` to batches of rows of like length. Results keep the rows' order."""
    lengths = [max(map(len, row)) for row in zip(*columns, strict=True)]
    results: list[dict[str, Any]] = [{} for _ in lengths]
    for batch in _batches_by_length(lengths):
        outputs = function(*(as_strings([column[index] for index in batch]) for column in columns))
        for name, values in outputs.items():
            for index, value in zip(batch, values.numpy().tolist(), strict=True):
                results[index][name] = value.decode() if isinstance(value, bytes) else value
    return results


def _batches_by_length(lengths: Sequence[int]) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        room = min(_MOST_ROWS, _MOST_CHARACTERS // max(lengths[index], 1))
        if not batches or len(batches[-1]) >= room:
            batches.append([])
        batches[-1].append(index)
    return batches


def warn_of_truncation(rows: Sequence[Mapping[str, Any]], max_length: int) -> None:
    numbers = [str(number) for number, row in enumerate(rows, 1) if row["truncated"]]
    if numbers:
        listed = ", ".join(numbers[:10]) + (", ..." if len(numbers) > 10 else "")
        warnings.warn(
            f"{len(numbers)} of {len(rows)} lines were truncated (counting from 1: {listed}): the "
            f"source has more than {max_length} tokens, or the translation met its length limit. "
            "Split long texts into sentences, or raise `max_new_tokens`.",
            stacklevel=3,
        )
