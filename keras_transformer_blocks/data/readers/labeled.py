"""Texts with a label each."""

import collections
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.errors import mistake

_NAMES = ("text", "label")
_ENOUGH_TO_JUDGE = 20  # rows
_MORE_THAN_LABELS = 10_000  # different texts


@overload
def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: Literal[False] = ...,
) -> list[tuple[str, str]]: ...
@overload
def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: bool,
) -> list[tuple[str, str]] | Spool[tuple[str, str]]: ...
def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
) -> Any:
    """Read a list of `(text, label)` from a table in any format that `read_pairs` reads.

    Labels stay strings. A warning counts the rows that lack a text or a label.

    Args:
        path: Its header, or its keys, name `text` and `label`. A table of just those two columns,
            in that order, needs no header.
        columns, delimiter, encoding, stream: As in `read_pairs`.

    Example:
        >>> _ = Path("reviews.csv").write_text('label,text\\ngood,"Short, and sweet."\\n')
        >>> ktb.data.read_labeled("reviews.csv")
        [('Short, and sweet.', 'good')]
    """
    wanted, file = Columns(_NAMES, columns), DataFile(path, encoding)
    skips = Skips(file.name, file.unit)
    entries, has_names = table_entries(file, wanted, delimiter, skips)
    rows = skips.complete(entries, _NAMES)
    checked = rows if has_names else _if_read_as_meant(file, rows, columns is None)
    return collected((row.cells for row in checked), stream)


def _if_read_as_meant(file: DataFile, rows: Iterable[Entry], is_guessed: bool) -> Iterator[Entry]:
    """Without `text` and `label` on top, columns may be swapped or a header taken for a row."""
    counts: collections.Counter[str] = collections.Counter()
    texts: set[str] = set()
    for row in rows:
        if not counts:
            line, (_, first_label) = row
        counts[row.cells[1]] += 1
        if len(texts) < _MORE_THAN_LABELS:
            texts.add(row.cells[0])
        yield row
    if is_guessed and len(texts) < min(len(counts), _MORE_THAN_LABELS):
        is_sure = 4 * len(texts) < len(counts)
        doubt = (
            "there are more labels than texts, so the columns seem swapped. Number the text's and "
            "the label's column, as in `--columns 2 1`."
        )
    elif counts[first_label] == 1 == list(counts.values()).count(1) and counts.total() > 3:
        is_sure = is_guessed
        doubt = (
            f"no other row has the label {first_label!r}. If this is a header, name the text's and "
            f"the label's column with `--columns`{'; if not, give `--columns 1 2`' * is_guessed}."
        )
    else:
        return
    if is_sure and counts.total() >= _ENOUGH_TO_JUDGE:
        raise mistake("columns", f"{file.at(line)}: {doubt}")
    warnings.warn(f"{file.at(line)}: {doubt}", stacklevel=2)
