"""Checking a caller's examples, and tokenizing them for training."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.pairs import Pair
from keras_transformer_blocks.tasks.graph_parts import as_sentences
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.tokenizer import Tokenizer

_TOKENIZED_AT_ONCE = 10_000


def as_list(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise ValueError("Give a list of texts, even for one: `[text]`.")
    rows = list(texts)
    for index, text in enumerate(rows):
        if not isinstance(text, str | bytes):
            raise ValueError(f"Row {index} is not text: {text!r}.")
    return rows


def at_least_one(examples: Iterable[Any]) -> list[Any]:
    rows = [examples] if isinstance(examples, str) else list(examples)
    if not rows:
        raise ValueError("There are no examples. An iterator such as `zip` can be read only once.")
    return rows


def unzip(examples: Iterable[Any], form: str) -> tuple[list[Any], list[Any]]:
    rows = list(examples)
    for index, pair in enumerate(rows):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(
                f"Row {index} is not a `{form}` pair. From two lists, make pairs with "
                "`zip(first, second, strict=True)`."
            )
    return [pair[0] for pair in rows], [pair[1] for pair in rows]


def text_pairs(pairs: Iterable[Pair]) -> tuple[list[str], list[str]]:
    sources, targets = unzip(pairs, "(source, target)")
    return as_list(sources), as_list(targets)


def both_sides(pairs: Iterable[Pair]) -> Iterable[str]:
    return (text for pair in zip(*text_pairs(pairs), strict=True) for text in pair)


def check_prefix(prefix: str) -> str:
    if not isinstance(prefix, str):
        raise ValueError(f"`prefix` must be a string; got {prefix!r}.")
    return prefix


def tokenize_all(
    tokenize: Callable[[tf.Tensor], tf.RaggedTensor], texts: Sequence[str]
) -> list[np.ndarray]:
    sequences = []
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        ids = tokenize(as_strings(texts[start : start + _TOKENIZED_AT_ONCE]))
        sequences += np.split(ids.flat_values.numpy(), ids.row_splits.numpy()[1:-1])
    return sequences


def sentence_ids(
    tokenizer: Tokenizer, texts: Sequence[str], max_length: int, prefix: str = ""
) -> list[np.ndarray]:
    """As a model reads them. An over-long text has `max_length + 1` ids, so that it shows."""

    def tokenize(part: tf.Tensor) -> tf.RaggedTensor:
        return tokenizer._framed(tokenizer.tokenize(as_sentences(part, prefix)), max_length + 1)[0]

    sequences = tokenize_all(tokenize, texts)
    if tokenizer._unknown_id is not None:
        lossy = [t for t, ids in zip(texts, sequences, strict=True) if tokenizer._unknown_id in ids]
        _warn_of_unknown(tokenizer, lossy, len(texts))
    return sequences


def _warn_of_unknown(tokenizer: Tokenizer, lossy: Sequence[str], count: int) -> None:
    if not lossy:
        return
    seen = sorted({each for text in lossy[:1000] if isinstance(text, str) for each in text})
    spelled = tokenizer.tokenize(as_strings(seen)).to_list()
    unknown = [
        each for each, ids in zip(seen, spelled, strict=True) if tokenizer._unknown_id in ids
    ]
    examples = f", such as those with {' '.join(unknown[:12])}" if unknown else ""
    warnings.warn(
        f"The tokenizer reads parts of {len(lossy)} of {count} texts as unknown{examples}.",
        stacklevel=5,
    )


def cut_sentence_ids(
    tokenizer: Tokenizer, texts: Sequence[str], max_length: int, prefix: str = ""
) -> list[np.ndarray]:
    sequences = sentence_ids(tokenizer, texts, max_length, prefix)
    if empty := sum(len(ids) == tokenizer._frame_size for ids in sequences):
        warnings.warn(f"{empty} of {len(texts)} texts are empty, and are used so.", stacklevel=4)
    if too_long := sum(len(ids) > max_length for ids in sequences):
        warnings.warn(
            f"Of {too_long} of {len(texts)} texts, only the first {max_length} tokens are used. "
            "Raise `max_length` to use more.",
            stacklevel=4,
        )
    last = -1 - len(tokenizer._ids_after)
    return [np.delete(ids, last) if len(ids) > max_length else ids for ids in sequences]


def in_parts(sequence: np.ndarray, max_length: int) -> list[np.ndarray]:
    return np.array_split(sequence, math.ceil(len(sequence) / max_length))


def usable_pairs(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], max_length: int, frame_size: int
) -> np.ndarray:
    """The indices of the pairs to train on. Each sequence includes its frame."""
    lengths = np.array([list(map(len, sources)), list(map(len, targets))])
    empty = lengths.min(axis=0) == frame_size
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
        warnings.warn(f"Left out {left_out} of {len(sources)} pairs: {counts}.", stacklevel=4)
    return usable
