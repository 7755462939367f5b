"""Holding out a validation set, the same way each time."""

import hashlib
import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from keras_transformer_blocks.data.documents import END, passages
from keras_transformer_blocks.data.spool import (
    Example,
    Spool,
    SpooledText,
    Text,
    collected,
    parts_of,
)

_SHARE = 0.05
_MOST_INPUTS = 1000
_MOST_CHARACTERS = 20_000
_PASSAGE_CHARACTERS = 2000
_FEWEST_PASSAGES = 5  # of which one can be spared


def hold_out(examples: Any, *, documents: bool = False) -> tuple[Any, list[Any]]:
    """Divide examples into training and validation examples, as `ktb train` does.

    5% of the distinct inputs are held out, and at most 1,000. None of them stays in training, in
    any letter case or spacing. Of one long text, passages are held out. A stream stays on disk.

    With `documents`, the examples are pairs to translate with context. Evenly spread passages are
    then held out, and a blank pair marks each cut.

    Example:
        >>> training, validation = ktb.data.hold_out([(f"text {n}", "label") for n in range(100)])
        >>> len(training), len(validation)
        (95, 5)
    """
    if documents:
        return _hold_out_pairs(examples if isinstance(examples, Spool) else list(examples))
    if isinstance(examples, Text):
        (body,), held = hold_out_passages([examples])
        return str(body) if isinstance(examples, str) else body, held
    return _hold_out_inputs(examples if isinstance(examples, Spool) else list(examples))


def _hold_out_inputs(examples: Iterable[Example]) -> tuple[Any, list[Example]]:
    """Those with the lowest hashes, so that the order of the file plays no part."""
    enough, lowest = round(_MOST_INPUTS / _SHARE), set()
    for key in map(_key_of, examples):
        lowest.add(key)
        if len(lowest) > 4 * enough:
            lowest = set(heapq.nsmallest(enough, lowest))
    held = set(heapq.nsmallest(min(int(len(lowest) * _SHARE), _MOST_INPUTS), lowest))
    validation: list[Example] = []

    def others() -> Iterator[Example]:
        for example in examples:
            if _key_of(example) in held:
                validation.append(example)
            else:
                yield example

    return collected(others(), stream=isinstance(examples, Spool)), validation


def _hold_out_pairs(examples: Iterable[Any]) -> tuple[Any, list[Any]]:
    """Single pairs would still be learned, as the context of their neighbours."""
    sizes = [len(passage) for passage, _ in passages(examples)]
    apart = max(min(round(1 / _SHARE), len(sizes)), _FEWEST_PASSAGES, sum(sizes) // _MOST_INPUTS)
    validation: list[Any] = []

    def others() -> Iterator[Any]:
        for number, (passage, is_first) in enumerate(passages(examples), 1):
            if number % apart == 0:
                validation.extend([*passage, END])
            else:
                yield from [END] * (number > 1 and (is_first or number % apart == 1)) + passage

    return collected(others(), stream=isinstance(examples, Spool)), validation


def _key_of(example: Any) -> bytes:
    first = example if isinstance(example, str) else example[0]
    text = " ".join(first.split() if isinstance(first, str) else map(str, first)).casefold()
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


def hold_out_passages(texts: Collection[Text]) -> tuple[list[SpooledText], list[str]]:
    """Take evenly spread passages out of each stream, in whole lines where it has them."""
    share = min(_SHARE, _MOST_CHARACTERS / max(sum(map(len, texts)), 1))
    held: list[str] = []

    def body(text: Text) -> Iterator[str]:
        count = max(int(len(text) * share) // _PASSAGE_CHARACTERS, 1)
        size = int(len(text) * share) // count
        starts = [len(text) * (2 * index + 1) // (2 * count) for index in range(count)]
        offset = 0
        for part in parts_of(text):
            done = 0
            for start in (each - offset for each in starts if 0 <= each - offset < len(part)):
                first, last = (
                    part.find("\n", at, at + size // 2) + 1 or at for at in (start, start + size)
                )
                yield part[done:first]
                held.append(part[first:last])
                done = last
            yield part[done:]
            offset += len(part)

    bodies = [SpooledText(body(text)) for text in texts]
    return bodies, list(filter(None, held))
