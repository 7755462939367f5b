"""Texts with a label each."""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import Any

from keras_transformer_blocks.choices import PROBLEMS
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.headers import NUMBER
from keras_transformer_blocks.data.readers.label_cells import (
    names_in,
    with_classes,
    with_values,
    without_label,
)
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import collected
from keras_transformer_blocks.errors import invalid, mistake

_NAMES = ("text", "label", "second text, which `--columns A B` would not read")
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
    missing_label: str | None = None,
) -> Any:
    """Read a list of `(text, label)` from a table in any format that `read_pairs` reads.

    A warning counts the rows that lack a text or a label.

    Args:
        path: Its header, or its keys, name `text` and `label`. A table of just those two columns,
            in that order, needs no header.
        columns, delimiter, encoding, stream: As in `read_pairs`.
        pair_column: The column with a second text. Each example is then `((text, second), label)`.
            Without `columns`, it is by default `text_pair`, if there is one.
        problem: With "single_label", a label stays a string, and with "regression" it is a float.
            With "multi_label" it is a list, which a cell divides by commas, semicolons or `|`.
        missing_label: The label that stands for none, or "". By default "-1", where single labels
            are numbers from 0.

    Example:
        >>> _ = Path("reviews.csv").write_text('label,text\\ngood,"Short, and sweet."\\n')
        >>> ktb.data.read_labeled("reviews.csv")
        [('Short, and sweet.', 'good')]
    """
    if problem not in PROBLEMS:
        raise invalid("problem", f"must be one of {', '.join(PROBLEMS)}; got {problem!r}.")
    file, has_lists = DataFile(path, encoding), problem == "multi_label"
    skips = Skips(file.name, file.unit)
    wanted = Columns(_NAMES[:2], columns, has_lists=has_lists, pair=pair_column)
    entries, has_names = table_entries(file, wanted, delimiter, skips)
    rows = collected(without_label(entries, missing_label or ""), stream)
    if problem != "regression" and not has_names and wanted.numbers != (0, 1):
        _check_read_as_meant(file, rows, is_guessed=columns is None, has_lists=has_lists)
    if problem == "regression":
        rows = with_values(file, rows, skips)
    elif problem == "single_label":
        rows = with_classes(file, rows, skips, may_skip_minus_one=missing_label is None)
    elif not file.has_records:  # An empty cell is a text that has none of the labels.
        rows = (Entry(line, (text, label or "[]", *rest)) for line, (text, label, *rest) in rows)

    def example(row: Entry) -> tuple[Any, Any]:
        text, label, *second = row.cells
        label = names_in(label, file.at(row.line)) if has_lists else label
        return (text, *second) if second else text, label

    return collected(map(example, skips.complete(rows, _NAMES)), stream)


def _check_read_as_meant(
    file: DataFile, rows: Iterable[Entry], is_guessed: bool, has_lists: bool
) -> None:
    """Without `text` and `label` on top, columns may be swapped or a header taken for a row."""
    counts: collections.Counter[str] = collections.Counter()
    texts: set[str] = set()
    for line, (text, label, *_) in rows:
        names = (names_in(label, file.at(line)) if has_lists else [label]) or [""]
        if not counts:
            place, first_text, first_label = file.at(line), text, names[0]
        counts.update(names)
        if len(texts) < _MORE_THAN_LABELS:
            texts.add(text)
    if is_guessed and len(texts) * (4 if has_lists else 1) < min(len(counts), _MORE_THAN_LABELS):
        raise mistake(
            "columns",
            f"{place}: there are more labels than texts, so the columns seem swapped. Number the "
            "text's and the label's column, as in `--columns 2 1`.",
        )
    if counts.total() < 4 or not counts[first_label] == 1 == list(counts.values()).count(1):
        return
    stands_out = " " not in first_text and all(" " in text for text in texts - {first_text})
    stands_out |= [name for name in counts if not NUMBER.fullmatch(name)] == [first_label]
    if stands_out or (is_guessed and counts.total() >= _ENOUGH_TO_JUDGE):
        raise mistake(
            "columns",
            f"{place}: no other row has the label {first_label!r}. If this is a header, name the "
            "text's and the label's column with `--columns`; if not, "
            f"{'give `--columns 1 2`' if is_guessed else 'put one above it'}.",
        )
