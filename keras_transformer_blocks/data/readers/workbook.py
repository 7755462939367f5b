"""The rows of one sheet of an .xlsx workbook."""

import datetime
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import UsageError, require, warn

_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 1024  # the first is Excel's own limit


def sheet_rows(source: Source) -> Iterator[Row]:
    openpyxl = require("openpyxl", "tables", source.name)
    with source.open(SyntaxError, LookupError, TypeError, AttributeError) as stream:  # as of XML
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        used = {each.title: each for each in book.worksheets if next(_rows(each, source), None)}
        names = list(used) if source.sheet is None else [source.sheet]
        tables = [name for name in names if name in used and _has_columns(used[name], source)]
        if len(names) > len(tables) == 1:  # the others are notes
            warn(f"{source.name}: of the sheets {names}, only {tables} is read.")
            names = tables
        if len(names) > 1 or not {*names} <= {*used}:
            raise UsageError(
                f"{source.name} has text in the sheets {list(used)}. Name one as if the workbook "
                f"were a folder, as in `{source.name}/{next(iter(used), 'Sheet1')}`."
            )
        for name in names:
            yield from _rows(used[name], source)


def _has_columns(sheet: Any, source: Source) -> bool:
    return any(len(row.cells) > 1 for row in itertools.islice(_rows(sheet, source), 20))


def _rows(sheet: Any, source: Source) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # which a file may state wrongly
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _MOST_ROWS or len(row) > _MOST_COLUMNS:
            raise UsageError(
                f"{source.name}, row {number}: a sheet may have {_MOST_ROWS:,} rows and "
                f"{_MOST_COLUMNS:,} columns. Delete the others, even if they look empty."
            )
        cells = [_whole(unescape(_shown(cell))).strip() for cell in row]
        if any(cells):
            while not cells[-1]:
                cells.pop()
            yield Row(number, cells)


def _shown(cell: Any) -> str:
    """An error, such as #N/A, is no text."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).upper() if isinstance(value, bool) else str(value)


def _whole(text: str) -> str:
    """Excel escapes an emoji as its two halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
