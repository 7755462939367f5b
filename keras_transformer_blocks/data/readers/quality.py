"""Counting the pairs that a corpus would be better without."""

import array
from collections.abc import Iterable, Iterator

import numpy as np

from keras_transformer_blocks.data.readers.skips import Entry
from keras_transformer_blocks.errors import warn

_MISMATCH = 3  # times the corpus's usual ratio of lengths
_SLACK = 10  # characters, so that "No." may become "Auf keinen Fall."


def with_report(entries: Iterable[Entry], name: str, unit: str) -> Iterator[Entry]:
    """All of them. At their end comes a warning, if any are doubtful."""
    lines, keys, copies = (array.array(kind) for kind in "qqb")
    ratios = array.array("f")
    for entry in entries:
        source, target = entry.cells
        lines.append(entry.line)
        keys.append(hash(entry.cells))
        ratios.append((len(target) + _SLACK) / (len(source) + _SLACK))
        copies.append(source == target)
        yield entry
    repeats = np.ones(len(keys), "bool")
    repeats[np.unique(keys, return_index=True)[1]] = False
    relative = np.array(ratios) / np.median(ratios)
    kinds = {
        ("duplicate", "duplicates"): repeats,
        ("copy of its source", "copies of their source"): np.array(copies, "bool"),
        ("with badly mismatched lengths",) * 2: np.maximum(relative, 1 / relative) > _MISMATCH,
    }
    counts = [
        f"{found.sum():,} {names[int(found.sum() > 1)]} (first at {unit} {lines[found.argmax()]})"
        for names, found in kinds.items()
        if found.any()
    ]
    if counts:
        warn(f"{name}: {len(keys):,} pairs, among them {', '.join(counts)}. All are kept.")
