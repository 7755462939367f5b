"""Source and target sentences, from two aligned files or one table."""

import os
import warnings
from collections.abc import Sequence

from keras_transformer_blocks.data.lines import read_lines
from keras_transformer_blocks.data.table import read_table

Pair = tuple[str, str]


def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
) -> list[Pair]:
    """Read `(source, target)` pairs, plain or gzipped.

    Args:
        *paths: Two files, whose lines with the same number translate each other. Or one TSV, CSV
            or JSON Lines file. Its header, or its keys, name `source` and `target`; a table of
            just those two columns needs no header.
        columns: Other names for the two.
        encoding: By default UTF-8, or what a byte-order mark says.

    Example:
        >>> _ = Path("pairs.tsv").write_text("A dog.\\tEin Hund.\\n")
        >>> ktb.data.read_pairs("pairs.tsv")
        [('A dog.', 'Ein Hund.')]
    """
    if len(paths) == 1:
        pairs = list(read_table(paths[0], ("source", "target"), columns, encoding).rows.values())
    elif len(paths) != 2:
        raise ValueError(
            f"Give one TSV file, or a source file and a target file; got {len(paths)} files."
        )
    elif columns is not None:
        raise ValueError("`columns` chooses from one table; two aligned files have none.")
    else:
        pairs = _aligned(paths, *(read_lines(path, encoding) for path in paths))
    if not any(source or target for source, target in pairs):
        raise ValueError(f"There is no text in {' and '.join(map(str, paths))}.")
    return pairs


def _aligned(paths: tuple[object, ...], sources: list[str], targets: list[str]) -> list[Pair]:
    if sources and targets and all("\t" in line for line in sources + targets):
        warnings.warn(
            f"Every line of {paths[0]} and {paths[1]} has a tab, yet they are read as sources and "
            "targets. If they are two TSV files, join them into one.",
            stacklevel=3,
        )
    shorter = min(len(sources), len(targets))
    # Blank lines after the last sentence belong to no pair.
    if any(line.strip() for line in sources[shorter:] + targets[shorter:]):
        raise ValueError(
            f"{paths[0]} has {len(sources)} lines but {paths[1]} has {len(targets)}. Aligned "
            "files need one line each for every pair."
        )
    return [(one.strip(), other.strip()) for one, other in zip(sources, targets, strict=False)]
