"""Checking a caller's examples, and tokenizing them for training."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.pairs import Pair
from keras_transformer_blocks.tasks.graph_parts import tokenize_sentences
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.strings import as_strings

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


def tokenize_all(
    tokenize: Callable[[tf.Tensor], tf.RaggedTensor], texts: Sequence[str]
) -> list[np.ndarray]:
    sequences = []
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        ids = tokenize(as_strings(texts[start : start + _TOKENIZED_AT_ONCE]))
        sequences += np.split(ids.flat_values.numpy(), ids.row_splits.numpy()[1:-1])
    return sequences


def sentence_ids(
    tokenizer: SentencePieceTokenizer, texts: Sequence[str], max_length: int
) -> list[np.ndarray]:
    """With the end id. An over-long text has `max_length + 1` ids, so that it shows."""
    return tokenize_all(lambda part: tokenize_sentences(tokenizer, part, max_length + 1)[0], texts)


def cut_sentence_ids(
    tokenizer: SentencePieceTokenizer, texts: Sequence[str], max_length: int
) -> list[np.ndarray]:
    sequences = sentence_ids(tokenizer, texts, max_length)
    if empty := sum(len(ids) == 1 for ids in sequences):
        warnings.warn(f"{empty} of {len(texts)} texts are empty, and are used so.", stacklevel=4)
    if too_long := sum(len(ids) > max_length for ids in sequences):
        warnings.warn(
            f"Of {too_long} of {len(texts)} texts, only the first {max_length} tokens are used. "
            "Raise `max_length` to use more.",
            stacklevel=4,
        )
    return [np.delete(ids, -2) if len(ids) > max_length else ids for ids in sequences]


def in_parts(sequence: np.ndarray, max_length: int) -> list[np.ndarray]:
    return np.array_split(sequence, math.ceil(len(sequence) / max_length))


def usable_pairs(
    sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], max_length: int
) -> np.ndarray:
    """The indices of the pairs to train on. Each sequence includes its end id."""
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
        warnings.warn(f"Left out {left_out} of {len(sources)} pairs: {counts}.", stacklevel=4)
    return usable
