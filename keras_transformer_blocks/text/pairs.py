"""Two texts as one row of ids, with each token's type. They share its room as in transformers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.tokenizer import Tokenizer


def room_for_pair(tokenizer: Tokenizer, max_length: int) -> int:
    room = max_length - tokenizer.frame_size - len(tokenizer.ids_between)
    if room < 2:
        raise invalid(
            "max_length", f"must be at least {max_length - room + 2} for a pair of texts."
        )
    return room


def kept_of_pair(first: Any, second: Any, room: int, xp: Any) -> tuple[Any, Any]:
    """The longer text loses tokens first. Where both lose some, it keeps the odd one."""
    share = xp.where(first > second, room - room // 2, room // 2)
    first = xp.minimum(first, xp.maximum(room - second, share))
    return first, xp.minimum(second, room - first)


def framed_pair(
    tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int], max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids and types for training, which may have no TensorFlow."""
    one, other = kept_of_pair(len(first), len(second), room_for_pair(tokenizer, max_length), np)
    front = [*tokenizer.ids_before, *first[:one], *tokenizer.ids_between]
    back = [*second[:other], *tokenizer.ids_after]
    return np.array(front + back, "int32"), np.repeat(
        [0, tokenizer.second_type], [len(front), len(back)]
    )


def in_step(texts: Sequence[list[int]], sizes: Sequence[int]) -> Iterator[list[list[int]]]:
    """For training, the ids of one text or of a pair in equal parts of at most these sizes.

    A text that fits its size stands whole beside each part of the other. The parts do not overlap,
    so that no word counts twice.
    """
    both = list(zip(texts, sizes, strict=True))
    count = max(math.ceil(len(ids) / size) if len(ids) > size else 1 for ids, size in both)
    for number in range(count):
        yield [
            ids[len(ids) * number // count : len(ids) * (number + 1) // count]
            if len(ids) > size
            else ids
            for ids, size in both
        ]
