"""Holding out a validation set."""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

Example = TypeVar("Example")
_SHARE = 0.05
_MOST_INPUTS = 1000
_MOST_CHARACTERS = 20_000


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


def hold_out_ends(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split each stream into its body and its end, at a line break where there is one."""
    share = min(_SHARE, _MOST_CHARACTERS / sum(map(len, texts)))
    bodies, ends = [], []
    for text in texts:
        cut = len(text) - int(len(text) * share)
        cut = text.find("\n", cut, (cut + len(text)) // 2) + 1 or cut
        bodies.append(text[:cut])
        ends.append(text[cut:])
    return bodies, list(filter(None, ends))
