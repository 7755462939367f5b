"""Examples and texts that wait in a temporary file, so that a corpus need not fit in memory."""

import io
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from keras_transformer_blocks.data.storage import Storage

Example = TypeVar("Example")
_BLOCK_BYTES = 1 << 20
_PART_CHARACTERS = 100_000


class Spool(Generic[Example]):
    """It has a length, and can be iterated over any number of times."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._storage, self._ends, self._count = Storage.temporary(), [0], 0
        block = bytearray()
        for example in examples:
            self._count += 1
            block += pickle.dumps(example)
            if len(block) >= _BLOCK_BYTES:
                self._write(block)
        self._write(block)

    def _write(self, block: bytearray) -> None:
        self._storage.append(bytes(block))
        self._ends.append(self._ends[-1] + len(block))
        block.clear()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        for start, end in itertools.pairwise(self._ends):
            block = io.BytesIO(self._storage.read(start, end - start))
            while block.tell() < end - start:
                yield pickle.load(block)  # only this process can have written it

    def __repr__(self) -> str:
        return f"<{self._count:,} examples on disk>"


def collected(examples: Iterable[Example], stream: bool) -> Any:
    return Spool(examples) if stream else list(examples)


class SpooledText:
    """One text. Its length counts characters, and `str` gives all of them."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._parts = Spool(_in_parts(pieces))
        self._length = sum(map(len, self._parts))

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        return "".join(self._parts)

    def __repr__(self) -> str:
        return f"<a text of {self._length:,} characters on disk>"


Text = str | SpooledText


def parts_of(text: Text) -> Iterator[str]:
    """At least one. They end after a line or else before a space, as tokens do."""
    if isinstance(text, SpooledText):
        return iter(text._parts)
    starts = range(0, len(text), _PART_CHARACTERS)
    return _in_parts(text[start : start + _PART_CHARACTERS] for start in starts)


def lines_of(text: Text) -> Iterator[str]:
    """A line that is longer than a part comes as several."""
    return (line for part in parts_of(text) for line in part.split("\n"))


def _in_parts(pieces: Iterable[str]) -> Iterator[str]:
    rest, size = "", _PART_CHARACTERS
    for piece in pieces:
        rest += piece
        while len(rest) > size:
            end = rest.rfind("\n", 0, size) + 1 or max(rest.rfind(" ", 0, size), 0) or size
            yield rest[:end]
            rest = rest[end:]
    yield rest
