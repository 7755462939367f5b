"""Holding out a validation set."""

import itertools
import random
from collections.abc import Sequence
from typing import Any, TypeVar

Example = TypeVar("Example")
_SHARE = 0.05
_MOST_INPUTS = 1000
_MOST_CHARACTERS = 20_000
_PASSAGE_CHARACTERS = 2000


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Split into training and validation examples that share no input, the same way each time."""
    inputs = sorted(set(map(_input_of, examples)))
    count = min(int(len(inputs) * _SHARE), _MOST_INPUTS)
    held = set(random.Random(0).sample(inputs, count))
    training = [example for example in examples if _input_of(example) not in held]
    return training, [example for example in examples if _input_of(example) in held]


def _input_of(example: Any) -> str:
    first = example if isinstance(example, str) else example[0]
    return first if isinstance(first, str) else " ".join(first)


def hold_out_passages(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Take evenly spread passages out of each stream, in whole lines where it has them."""
    share = min(_SHARE, _MOST_CHARACTERS / sum(map(len, texts)))
    bodies: list[str] = []
    passages: list[str] = []
    for text in texts:
        count = max(int(len(text) * share) // _PASSAGE_CHARACTERS, 1)
        size = int(len(text) * share) // count
        starts = (len(text) * (2 * index + 1) // (2 * count) for index in range(count))
        places = (place for start in starts for place in (start, start + size))
        cuts = [0, *(text.find("\n", at, at + size // 2) + 1 or at for at in places), len(text)]
        parts = [text[start:end] for start, end in itertools.pairwise(cuts)]
        bodies.append("".join(parts[::2]))
        passages += filter(None, parts[1::2])
    return bodies, passages
