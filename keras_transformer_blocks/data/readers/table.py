"""Two columns of a table, with or without a header."""

import itertools
import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers import headers
from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.records import nested_records, record_entries
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.errors import UsageError, mistake, warn

_ATTRIBUTION = re.compile(r"CC[- ]?(BY|0)\b|Attribution:")  # Tatoeba's third column


def table_entries(
    file: DataFile, columns: Columns, delimiter: str | None, skips: Skips
) -> tuple[Iterator[Entry], bool]:
    """The rows of a table, or its records; and whether it has names for them."""
    if file.has_records:
        return record_entries(file, file.records(delimiter), columns, skips), True
    rows = file.rows(delimiter, lambda cells: headers.is_known_header(cells, columns, file.name))
    top = list(itertools.islice(rows, headers.TOP_ROWS))
    rows = itertools.chain(top, rows)
    if not columns.numbers and (records := nested_records(file, top, rows)):
        return record_entries(file, records, columns, skips), True
    table = _Table(file, columns, top)
    return table.entries(rows, skips), table.header is not None


class _Table:
    def __init__(self, file: DataFile, columns: Columns, top: list[Row]) -> None:
        self._file, self._columns = file, columns
        self._first_line = next((row.line for row in top if not headers.is_title(row)), 0)
        self.header, self._places = headers.find_header(file, top, columns)
        self._is_guessed = self.header is None and columns.numbers is None
        if columns.named is None:
            self._warn_of_numbers([row.cells for row in top[1:]])

    def _warn_of_numbers(self, rows: list[list[str]]) -> None:
        """A label may be a number. Over numbers, `id` and `no` are not languages."""
        for place in self._places[: 1 + self._columns.has_languages]:
            cells = [cells[place] for cells in rows if len(cells) > max(self._places)]
            if len({*cells}) > 1 and all(map(headers.NUMBER.fullmatch, cells)):
                warn(
                    f"{self._file.name}: column {place + 1} seems to number the rows or score "
                    f"them, as {cells[0]!r} does. Give the numbers of two to `--columns`."
                )

    def entries(self, rows: Iterator[Row], skips: Skips) -> Iterator[Entry]:
        (first, second), header = self._places, self.header
        width = len(header.cells) if header else None
        for row in rows:
            line, cells = row
            if header and line <= header.line:
                if line < header.line and not headers.is_title(row):
                    skips.add("above the header", line)
            elif line < self._first_line:
                skips.add("with one cell above the table", line)
            elif header and cells == header.cells:
                skips.add("that repeat the header", line)
            else:
                width = width or (2 if self._is_guessed else len(cells))
                if self._file.format == "a workbook":  # its cells cannot shift, and may be missing
                    cells = cells + [""] * (max(first, second) + 1 - len(cells))
                if self._file.format != "a workbook" or self._is_guessed:
                    self._check_width(line, cells, width)
                yield Entry(line, (cells[first], cells[second]))

    def _check_width(self, line: int, cells: list[str], width: int) -> None:
        first, second = self._columns.usual
        place, is_first = self._file.at(line), line == self._first_line
        if len(cells) <= max(self._places):
            if self._first_line:
                raise UsageError(
                    f"{place}: there is no tab (in CSV, no comma) before column "
                    f"{len(cells) + 1}. Complete the row, or remove it."
                )
            hint = " If this is one of two aligned files, give both." if first == "source" else ""
            raise mistake(
                "delimiter",
                f"{place}: there is no tab (in CSV, no comma) between {first} and {second}. Name "
                f"another divider with `--delimiter`.{hint}",
            )
        extra = list(filter(None, cells[width:]))
        if not extra or (self._is_guessed and len(extra) == 1 and _ATTRIBUTION.match(extra[0])):
            return
        if is_first:
            raise mistake(
                "columns",
                f"{place}: there are {len(cells)} columns, {[cell[:30] for cell in cells[:30]]}. "
                "If this is a header, name two with `--columns A B`; if not, give it the "
                f"numbers of the {first} and the {second}, counted from 1.",
            )
        raise UsageError(
            f"{place}: there are {len(cells)} columns, not {width}. Put quotation marks around a "
            "cell that holds the divider."
        )
