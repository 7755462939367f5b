"""Counting the examples that a reader leaves out."""

import collections
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Entry(NamedTuple):
    line: int
    cells: tuple[str, str]


class Skips:
    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: collections.Counter[str] = collections.Counter()
        self._first_lines: dict[str, int] = {}

    def add(self, reason: str, line: int) -> None:
        self._counts[reason] += 1
        self._first_lines.setdefault(reason, line)

    def complete(self, entries: Iterable[Entry], names: tuple[str, str]) -> Iterator[Entry]:
        """The entries that have both cells. At their end comes a warning of all that was left."""
        kept = 0
        for entry in entries:
            if all(entry.cells):
                kept += 1
                yield entry
            else:
                self.add(f"without a {names[entry.cells.index('')]}", entry.line)
        reasons = ", ".join(
            f"{count:,} {reason} (first at line {self._first_lines[reason]})"
            for reason, count in self._counts.items()
        )
        if not kept and reasons:
            raise ValueError(f"There is no complete example in {self._name}: {reasons}.")
        if not kept:
            raise ValueError(f"There is no text in {self._name}.")
        if reasons:
            warnings.warn(f"{self._name}: read {kept:,} and skipped {reasons}.", stacklevel=2)
