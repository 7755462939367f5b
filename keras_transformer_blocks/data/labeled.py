"""Texts with a label each."""

import collections
import os
from collections.abc import Sequence

from keras_transformer_blocks.data.table import read_table

_ENOUGH_TO_JUDGE = 20  # rows


def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
) -> list[tuple[str, str]]:
    """Read `(text, label)` from TSV, CSV or JSON Lines, plain or gzipped. Labels stay strings.

    Args:
        path: Its header, or its keys, name `text` and `label`. A table of just those two columns,
            in that order, needs no header.
        columns: Other names for the two.
        encoding: By default UTF-8, or what a byte-order mark says.

    Example:
        >>> _ = Path("reviews.csv").write_text('label,text\\ngood,"Short, and sweet."\\n')
        >>> ktb.data.read_labeled("reviews.csv")
        [('Short, and sweet.', 'good')]
    """
    rows, has_names = read_table(path, ("text", "label"), columns, encoding)
    if not rows:
        raise ValueError(f"There is no text in {path}.")
    for number, (_, label) in rows.items():
        if not label:
            raise ValueError(
                f"{path}, line {number}: the label is empty. Fill it, or drop the row."
            )
    if not has_names and len(rows) >= _ENOUGH_TO_JUDGE:
        _check_read_as_meant(path, rows)
    return list(rows.values())


def _check_read_as_meant(path: object, rows: dict[int, tuple[str, str]]) -> None:
    """Without `text` and `label` on top, columns may be swapped or a header taken for a row."""
    counts = collections.Counter(label for _, label in rows.values())
    if 4 * len({text for text, _ in rows.values()}) < len(counts):
        raise ValueError(
            f"{path} has far more labels than texts, so its columns seem swapped. Add a header "
            "that names `text` and `label`."
        )
    if 1 in rows and counts[rows[1][1]] == 1 and list(counts.values()).count(1) == 1:
        raise ValueError(
            f"{path}, line 1: no other row has the label {rows[1][1]!r}. If this is a header, name "
            f"the text's and the label's column with `--columns`; if not, add a header that names "
            "`text` and `label`."
        )
