"""Counting the examples that a reader leaves out."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from keras_transformer_blocks.errors import UsageError, warn


class Entry(NamedTuple):
    line: int
    cells: tuple[Any, ...]  # "" stands for one that is missing


class Skips:
    def __init__(self, name: str, unit: str = "line") -> None:
        self.name, self.unit = name, unit
        self.has_blank_lines = True  # so that a gap between two entries means something
        self._counts: collections.Counter[str] = collections.Counter()
        self._first_lines: dict[str, int] = {}

    def add(self, reason: str, line: int) -> None:
        self._counts[reason] += 1
        self._first_lines.setdefault(reason, line)

    def complete(self, entries: Iterable[Entry], names: tuple[str, ...]) -> Iterator[Entry]:
        """The entries that have all their cells. At their end comes a warning of the others."""
        kept = 0
        for entry in entries:
            if "" in entry.cells:
                self.add(f"without a {names[entry.cells.index('')]}", entry.line)
            else:
                kept += 1
                yield entry
        reasons = ", ".join(
            f"{count:,} {reason} (first at {self.unit} {self._first_lines[reason]})"
            for reason, count in self._counts.items()
        )
        if not kept and reasons:
            raise UsageError(f"There is no complete example in {self.name}: {reasons}.")
        if not kept:
            raise UsageError(f"There is no text in {self.name}.")
        if reasons:
            warn(f"{self.name}: read {kept:,} and skipped {reasons}.")
