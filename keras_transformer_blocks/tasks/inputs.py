"""Checking a caller's examples, one at a time as they are read."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.data.spool import Spool, Text
from keras_transformer_blocks.errors import UsageError, invalid, mistake


def several(texts: Iterable[Any]) -> Iterable[Any]:
    if isinstance(texts, str | bytes):
        raise mistake("texts", "Give a list of texts, even for one: `[text]`.")
    return _rows(texts)


def _rows(rows: Any) -> Iterable[Any]:
    """Iterating over a mapping or a data frame gives the names of its columns."""
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        raise UsageError(
            f"This {type(rows).__name__} has columns, where a list of rows is needed. Give one "
            'column, as in `table["text"]`, or pairs, as in `zip(table["text"], table["label"])`.'
        )
    return rows


def as_list(texts: Iterable[str]) -> list[str]:
    return [as_text(text, index) for index, text in enumerate(several(texts))]


def as_text(text: Any, row: int) -> Any:
    if not isinstance(text, str | bytes):
        raise UsageError(f"Row {row} is not text: {text!r}.")
    return text


def repeatable(examples: Any) -> Any:
    """An iterator can be read only once."""
    return _rows(examples) if isinstance(examples, Sized) else Spool(examples)


def at_least_one(examples: Any) -> Iterator[Any]:
    is_empty = True
    for example in [examples] if isinstance(examples, Text) else _rows(examples):
        is_empty = False
        yield example
    if is_empty:
        raise mistake(
            "examples", "There are no examples. An iterator such as `zip` can be read only once."
        )


def documents(examples: Any) -> Iterator[Text]:
    for row, text in enumerate(at_least_one(examples)):
        yield text if isinstance(text, Text) else as_text(text, row).decode(errors="replace")


def pairs(examples: Iterable[Any], form: str) -> Iterator[tuple[Any, Any]]:
    for row, pair in enumerate(_rows(examples)):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise mistake(
                "examples",
                f"Row {row} is not a `{form}` pair. From two lists, make pairs with "
                "`zip(first, second, strict=True)`.",
            )
        yield pair[0], pair[1]


def text_pairs(examples: Iterable[Pair], form: str = "(source, target)") -> Iterator[Pair]:
    for row, (source, target) in enumerate(pairs(examples, form)):
        yield as_text(source, row), as_text(target, row)


def unzip(examples: Iterable[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    rows = list(examples)
    return [first for first, _ in rows], [second for _, second in rows]


def check_string(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise invalid(name, f"must be a string, and only one; got {value!r:.60}.")
    return value
