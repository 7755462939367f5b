"""Some columns of a table, with or without a header."""

import itertools
import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers import headers
from keras_transformer_blocks.data.readers.columns import Columns, Places
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.records import nested_records, record_entries
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.errors import UsageError, mistake

_TOP_ROWS = 20  # among which a header is looked for
_ATTRIBUTION = re.compile(r"CC[- ]?(BY|0)\b|Attribution:")  # Tatoeba's third column


def table_entries(
    file: DataFile, columns: Columns, delimiter: str | None, skips: Skips
) -> tuple[Iterator[Entry], bool]:
    """The rows of a table, or its records; and whether it has names for them."""
    if file.has_records:
        return record_entries(file, file.records(delimiter), columns, skips), True
    rows = file.rows(delimiter, lambda cells: headers.is_known_header(cells, columns, file.name))
    top = list(itertools.islice(rows, _TOP_ROWS))
    rows = itertools.chain(top, rows)
    if not columns.numbers and (records := nested_records(file, top, rows)):
        return record_entries(file, records, columns, skips), True
    table = list(itertools.dropwhile(lambda row: headers.width_of(row) < len(columns.usual), top))
    if top and not table:
        first, second = columns.usual
        hint = " If this is one of two aligned files, give both." * columns.has_languages
        raise mistake(
            "delimiter",
            f"{file.at(top[0].line)}: there is no tab (in CSV, no comma) between {first} and "
            f"{second}. Name another divider with `--delimiter`.{hint}",
        )
    if not table:
        return iter(()), False
    header, places = headers.find_header(file, table, columns)
    start = header or table[0]
    places += columns.pair_place(start.cells if header else [], file.at(start.line))
    if columns.named is None and not (header and columns.find(header.cells, file.name)):
        _refuse_numbers(file, [row.cells for row in table[1:]], places[: 1 + columns.has_languages])
    is_guessed = header is None and columns.numbers is None

    def entries() -> Iterator[Entry]:
        for row in rows:
            line, cells = row
            if line < start.line and headers.width_of(row) > 1:
                skips.add("above the header", line)
            elif line < start.line and not header:
                skips.add("with one cell above the table", line)
            elif header and line > start.line and cells == header.cells:
                skips.add("that repeat the header", line)
            elif line >= start.line + bool(header):
                if file.format == "a workbook":  # its cells cannot shift, and may be missing
                    cells = cells + [""] * (max(places) + 1 - len(cells))
                if file.format != "a workbook" or is_guessed:
                    width = None if is_guessed else len(start.cells)
                    _check_width(file.at(line), cells, places, width, is_first=row is start)
                yield Entry(line, tuple(cells[place] for place in places))

    return entries(), header is not None


def _refuse_numbers(file: DataFile, rows: list[list[str]], places: Places) -> None:
    """For the columns of texts. Over numbers, `id` and `no` are not languages."""
    for place in places:
        cells = [cells[place] for cells in rows if len(cells) > place]
        if len({*cells}) > 1 and all(map(headers.NUMBER.fullmatch, cells)):
            raise mistake(
                "columns",
                f"{file.name}: column {place + 1} seems to number the rows or score them, as "
                f"{cells[0]!r} does. If the columns seem swapped, give `--columns 2 1`; if they "
                "are right, `--columns 1 2`.",
            )


def _check_width(
    place: str, cells: list[str], places: Places, width: int | None, is_first: bool
) -> None:
    """Without a `width`, the table is taken to have two columns."""
    if len(cells) <= max(places):
        raise UsageError(
            f"{place}: there is no tab (in CSV, no comma) before column {len(cells) + 1}. Complete "
            "the row, or remove it."
        )
    extra = list(filter(None, cells[width or 2 :]))
    if not extra or (width is None and len(extra) == 1 and _ATTRIBUTION.match(extra[0])):
        return
    if is_first:
        raise mistake(
            "columns",
            f"{place}: there are {len(cells)} columns, {[cell[:30] for cell in cells[:30]]}. "
            "If this is a header, name two with `--columns A B`; if not, give their numbers.",
        )
    raise UsageError(
        f"{place}: there are {len(cells)} columns, not {width or 2}. Put quotation marks around a "
        "cell that holds the divider."
    )
