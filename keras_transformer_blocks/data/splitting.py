"""Holding out a validation set, the same way each time, and never of what was trained on."""

import base64
import hashlib
import heapq
import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from keras_transformer_blocks.data.documents import END, passages
from keras_transformer_blocks.data.spool import (
    Example,
    Spool,
    SpooledText,
    Text,
    collected,
    lines_of,
    parts_of,
)

_SHARE = 0.05
_MOST_INPUTS = 1000
_MOST_CHARACTERS = 20_000
_PASSAGE_CHARACTERS = 2000
_FEWEST_PASSAGES = 5  # of which one can be spared
_BITS = 1 << 23  # of `SeenInputs`; a million inputs set 11% of them


def hold_out(examples: Any, *, documents: bool = False) -> tuple[Any, list[Any]]:
    """Divide examples into training and validation examples, as `ktb train` does.

    5% of the distinct inputs are held out, and at most 1,000. None of them stays in training, in
    any letter case or spacing. Of one long text, passages are held out. A stream stays on disk.

    With `documents`, the examples are pairs to translate with context. Evenly spread passages are
    then held out, less any pair whose source is also in training. A blank pair marks each cut.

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

    training = collected(others(), stream=isinstance(examples, Spool))
    return training, not_in(training, validation)


def not_in(training: Iterable[Any], held: list[Any]) -> list[Any]:
    """The held pairs whose source is not one of `training`."""
    shared = set(map(_key_of, held)).intersection(map(_key_of, training))
    return _only(held, lambda pair: _key_of(pair) not in shared)


def _only(examples: list[Any], is_wanted: Callable[[Any], bool]) -> list[Any]:
    """In documents, a blank pair takes the place of each other one, to make no false neighbours."""
    kept = [each if each is not END and is_wanted(each) else END for each in examples]
    wanted = [each for each in kept if each is not END]
    return kept if wanted and any(each is END for each in examples) else wanted


class SeenInputs:
    """The inputs that a model was trained on, as a Bloom filter with one hash.

    It may take a new input for a seen one, but never the reverse. `str` gives its `stored` form.
    """

    def __init__(self, stored: str = "") -> None:
        size, packed = _BITS // 8, base64.b64decode(stored)
        self._bits = bytearray(zlib.decompressobj().decompress(packed, size).ljust(size, b"\0"))

    def __str__(self) -> str:
        return base64.b64encode(zlib.compress(self._bits)).decode()

    @classmethod
    def everything(cls) -> "SeenInputs":
        seen = cls()
        seen._bits = bytearray(b"\xff" * len(seen._bits))
        return seen

    def add(self, examples: Iterable[Any]) -> "SeenInputs":
        for byte, bit, _ in itertools.chain.from_iterable(map(self._places, examples)):
            self._bits[byte] |= bit
        return self

    def __contains__(self, example: Any) -> bool:
        """Of a text with several lines, True if at least half of it was seen."""
        votes = (n if self._bits[byte] & bit else -n for byte, bit, n in self._places(example))
        return sum(votes) >= 0

    @staticmethod
    def _places(example: Any) -> Iterator[tuple[int, int, int]]:
        """The byte, the bit and the length of each line of a text, or of any other input."""
        parts = filter(str.strip, lines_of(example)) if isinstance(example, Text) else [example]
        for part in parts:
            byte, bit = divmod(int.from_bytes(_key_of(part), "big") % _BITS, 8)
            yield byte, 1 << bit, len(part)

    def hold_out(self, examples: Any, split: Callable[[Any], Any]) -> tuple[Any, list[Any]]:
        """As `split(examples)`, but what was seen stays in training."""
        training, held = split(examples)
        if not (seen := _only(held, self.__contains__)):
            return training, held
        if not (unseen := _only(held, lambda each: each not in self)):
            return examples, []
        both = itertools.chain(training, [END] * (END in seen), seen)
        return collected(both, stream=isinstance(training, Spool)), unseen


def _key_of(example: Any) -> bytes:
    first = example if isinstance(example, str) else example[0]
    if isinstance(first, dict):  # many conversations share their system turn and their greeting
        first = " ".join(each["content"] for each in example if each["role"] == "user")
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
