"""The rows of one sheet of an .xlsx workbook."""

import datetime
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import IO, Any

from lxml import etree

from keras_transformer_blocks.data.readers.cells import Number, Row
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import UsageError, require, warn

_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 1024  # the first is Excel's own limit


def sheet_rows(source: Source) -> Iterator[Row]:
    require("openpyxl", "tables", source.name)
    from openpyxl.reader.excel import ExcelReader

    with source.open(SyntaxError, LookupError, TypeError, AttributeError) as stream:  # as of XML
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
            reader.read()
        used = {
            each.title: each for each in reader.wb.worksheets if next(_rows(each, source), None)
        }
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
        for sheet, link in reader.parser.find_sheets():
            if sheet.name in names:
                merged = _merged(reader.archive.open(link.target))
                yield from _rows(used[sheet.name], source, merged)


def _merged(sheet: IO[bytes]) -> dict[tuple[int, int], int]:
    """By its first row and column, the last row of each merged range. openpyxl tells these only
    after it has loaded a whole sheet."""
    from openpyxl.utils import range_boundaries

    ends = {}
    for _, each in etree.iterparse(sheet, tag=("{*}row", "{*}mergeCell"), resolve_entities=False):
        if reference := each.get("ref"):
            column, first, _, last = range_boundaries(reference)
            ends[first, column] = last
        each.clear()
    return ends


def _has_columns(sheet: Any, source: Source) -> bool:
    return any(len(row.cells) > 1 for row in itertools.islice(_rows(sheet, source), 20))


def _rows(sheet: Any, source: Source, merged: Mapping[Any, int] = {}) -> Iterator[Row]:
    """A merged cell stands in each of its rows, in its first column."""
    sheet.reset_dimensions()  # which a file may state wrongly
    above: dict[int, tuple[str, int]] = {}  # by column, a merged cell's text and its last row
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _MOST_ROWS or len(row) > _MOST_COLUMNS:
            raise UsageError(
                f"{source.name}, row {number}: a sheet may have {_MOST_ROWS:,} rows and "
                f"{_MOST_COLUMNS:,} columns. Delete the others, even if they look empty."
            )
        texts = map(_shown, row)
        if cells := {column: text for column, text in enumerate(texts, 1) if text}:
            cells |= {column: text for column, (text, last) in above.items() if number <= last}
            above |= {n: (cells[n], merged[number, n]) for n in cells if (number, n) in merged}
            yield Row(number, [cells.get(column, "") for column in range(1, max(cells) + 1)])


def _shown(cell: Any) -> str:
    """An error, such as #N/A, is no text."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return Number(value)
    return str(value).upper() if isinstance(value, bool) else _whole(unescape(str(value))).strip()


def _whole(text: str) -> str:
    """Excel escapes an emoji as its two halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
