"""Texts with a label each."""

import collections
import os
from collections.abc import Sequence

from keras_transformer_blocks.data.columns import Columns
from keras_transformer_blocks.data.skips import Entry, Skips
from keras_transformer_blocks.data.table import table_entries
from keras_transformer_blocks.data.text_file import TextFile

_NAMES = ("text", "label")
_ENOUGH_TO_JUDGE = 20  # rows


def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> list[tuple[str, str]]:
    """Read `(text, label)` from TSV, CSV or JSON Lines, plain, gzipped or zipped.

    Labels stay strings. A warning counts the rows that lack a text or a label.

    Args:
        path: Its header, or its keys, name `text` and `label`. A table of just those two columns,
            in that order, needs no header.
        columns, delimiter, encoding: As in `read_pairs`.

    Example:
        >>> _ = Path("reviews.csv").write_text('label,text\\ngood,"Short, and sweet."\\n')
        >>> ktb.data.read_labeled("reviews.csv")
        [('Short, and sweet.', 'good')]
    """
    wanted, file = Columns(_NAMES, columns), TextFile(path, encoding)
    skips = Skips(file.name)
    entries, is_guessed = table_entries(file, wanted, delimiter, skips)
    rows = list(skips.complete(entries, _NAMES))
    if is_guessed and len(rows) >= _ENOUGH_TO_JUDGE:
        _check_read_as_meant(file, rows)
    return [row.cells for row in rows]


def _check_read_as_meant(file: TextFile, rows: list[Entry]) -> None:
    """Without `text` and `label` on top, columns may be swapped or a header taken for a row."""
    counts = collections.Counter(row.cells[1] for row in rows)
    line, (_, first_label) = rows[0]
    if 4 * len({row.cells[0] for row in rows}) < len(counts):
        raise ValueError(
            f"{file.at(line)}: there are far more labels than texts, so the columns seem swapped. "
            "Number the text's and the label's column, as in `--columns 2 1`."
        )
    if counts[first_label] == 1 and list(counts.values()).count(1) == 1:
        raise ValueError(
            f"{file.at(line)}: no other row has the label {first_label!r}. If this is a header, "
            "name the text's and the label's column with `--columns`; if not, give `--columns 1 2`."
        )
