"""Texts with a label each."""

import collections
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_transformer_blocks.choices import PROBLEMS
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.label_cells import label_in
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.errors import UsageError, invalid, mistake, spelled, warn

_NAMES = ("text", "label")
_ENOUGH_TO_JUDGE = 20  # rows
_MORE_THAN_LABELS = 10_000  # different texts


def read_labeled(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
    pair_column: str | None = None,
    problem: str = "single_label",
) -> Any:
    """Read a list of `(text, label)` from a table in any format that `read_pairs` reads.

    A warning counts the rows that lack a text or a label.

    Args:
        path: Its header, or its keys, name `text` and `label`. A table of just those two columns,
            in that order, needs no header.
        columns, delimiter, encoding, stream: As in `read_pairs`.
        pair_column: The column with a second text. Each example is then `((text, second), label)`.
        problem: With "single_label", a label stays a string, and with "regression" it is a float.
            With "multi_label" it is a list, which a cell divides by commas, semicolons or `|`.

    Example:
        >>> _ = Path("reviews.csv").write_text('label,text\\ngood,"Short, and sweet."\\n')
        >>> ktb.data.read_labeled("reviews.csv")
        [('Short, and sweet.', 'good')]
    """
    if problem not in PROBLEMS:
        raise invalid("problem", f"must be one of {', '.join(PROBLEMS)}; got {problem!r}.")
    has_lists = problem == "multi_label"
    wanted = Columns(_NAMES, columns, has_lists=has_lists, minds_pairs=pair_column is None)
    file = DataFile(path, encoding)
    skips, names = (
        Skips(file.name, file.unit),
        _NAMES + ("second text",) * (pair_column is not None),
    )
    seconds = None if pair_column is None else _second_texts(file, wanted, pair_column, delimiter)
    entries, has_names = table_entries(file, wanted, delimiter, skips)
    if has_lists and not file.has_records:  # an empty cell is a text that has none of the labels
        entries = (Entry(line, (text, label or "[]")) for line, (text, label) in entries)
    rows = skips.complete(entries if seconds is None else _with_seconds(entries, seconds), names)
    if problem != "regression" and not has_names:
        rows = _if_read_as_meant(file, rows, columns is None, problem)

    def example(row: Entry) -> tuple[Any, Any]:
        text, label, *second = row.cells
        return (text, *second) if second else text, label_in(label, problem, file.at(row.line))

    return collected(map(example, rows), stream)


def _second_texts(
    file: DataFile, wanted: Columns, name: str, delimiter: str | None
) -> Spool[Entry]:
    """A table gives two columns at a time, so this is a pass of its own."""
    if name.lower() in map(str.lower, wanted.names):
        raise invalid("pair_column", f"must be another column than {' and '.join(wanted.names)}.")
    if name.isdecimal() != (wanted.numbers is not None):
        raise invalid("pair_column", f"and {spelled('columns')} must both be names, or numbers.")
    both = Columns(_NAMES, (wanted.names[0], name))
    try:
        return Spool(table_entries(file, both, delimiter, Skips(file.name))[0])
    except UsageError as error:
        if error.argument != "columns":
            raise
        found = str(error).partition(" Name the two")[0]
        raise mistake(
            "pair_column",
            f"{found} For pairs, give `--columns FIRST_TEXT LABEL --pair-column SECOND_TEXT`.",
        ) from None


def _with_seconds(entries: Iterable[Entry], seconds: Iterable[Entry]) -> Iterator[Entry]:
    """A record may lack either, so they are matched by their lines."""
    rest = iter(seconds)
    second = next(rest, None)
    for line, cells in entries:
        while second is not None and second.line < line:
            second = next(rest, None)
        yield Entry(line, (*cells, second.cells[1] if second and second.line == line else ""))


def _if_read_as_meant(
    file: DataFile, rows: Iterable[Entry], is_guessed: bool, problem: str
) -> Iterator[Entry]:
    """Without `text` and `label` on top, columns may be swapped or a header taken for a row."""
    counts: collections.Counter[str] = collections.Counter()
    texts: set[str] = set()
    for row in rows:
        label = label_in(row.cells[1], problem, file.at(row.line))
        names = [label] if isinstance(label, str) else label or [""]
        if not counts:
            line, first_label = row.line, names[0]
        counts.update(names)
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
    warn(f"{file.at(line)}: {doubt}")
