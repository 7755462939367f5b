"""Two columns of a table, with or without a header."""

import itertools
import re
import warnings
from collections.abc import Iterator

from keras_transformer_blocks.data.cells import Row, read_rows
from keras_transformer_blocks.data.columns import ColumnPlaces, Columns
from keras_transformer_blocks.data.json_lines import is_json_lines, json_entries
from keras_transformer_blocks.data.languages import language_of
from keras_transformer_blocks.data.skips import Entry, Skips
from keras_transformer_blocks.data.text_file import TextFile

_ROWS_UP_TO_A_HEADER = 20
_ATTRIBUTION = re.compile(r"CC[- ]?(BY|0)\b|Attribution:")  # Tatoeba's third column
_HEADER_WORDS = re.compile(
    r"(source|target|input|output|text|label|sentence|translation|original|question|answer"
    r"|query|review|sentiment|category|class|word|phrase)s?(text|sentence|string)?",
    re.IGNORECASE,
)


def table_entries(
    file: TextFile, columns: Columns, delimiter: str | None, skips: Skips
) -> tuple[Iterator[Entry], bool]:
    """The rows of TSV, CSV or JSON Lines, and whether their columns are a guess."""
    if not is_json_lines(file):
        table = _Table(file, columns, delimiter)
        return table.entries(skips), table.is_guessed
    if delimiter is not None:
        raise ValueError(f"`delimiter` is not for JSON Lines, as {file.name} is.")
    return json_entries(file, columns, skips), False


class _Table:
    def __init__(self, file: TextFile, columns: Columns, delimiter: str | None) -> None:
        self._file, self._columns = file, columns
        rows = read_rows(file, delimiter, self._could_be_header)
        top = list(itertools.islice(rows, _ROWS_UP_TO_A_HEADER))
        self._rows = itertools.chain(top, rows)
        first = next((row for row in top if not _is_title(row.cells)), None)
        self._first_line = first.line if first else 0
        self._header, self._places = self._find_header(top, first)

    @property
    def is_guessed(self) -> bool:
        """Whether neither a header nor the caller said what the columns are."""
        return self._header is None and self._columns.numbers is None

    def entries(self, skips: Skips) -> Iterator[Entry]:
        first, second = self._places
        width = len(self._header.cells) if self._header else None
        for line, cells in self._rows:
            if self._header and line <= self._header.line:
                if line < self._header.line and not _is_title(cells):
                    skips.add("above the header", line)
            elif line < self._first_line:
                skips.add("with one cell above the table", line)
            elif self._header and cells == self._header.cells:
                skips.add("that repeat the header", line)
            else:
                width = width or (2 if self.is_guessed else len(cells))
                self._check_width(line, cells, width)
                yield Entry(line, (cells[first], cells[second]))

    def _could_be_header(self, cells: list[str]) -> bool:
        if len(cells) > 1 and len(self._columns.language_places(cells)) + 1 >= max(len(cells), 3):
            return True
        return not self._columns.numbers and bool(self._columns.find(cells, self._file.name))

    def _find_header(self, top: list[Row], first: Row | None) -> tuple[Row | None, ColumnPlaces]:
        columns = self._columns
        if first is None:
            return None, columns.numbers or (0, 1)
        place = self._file.at(first.line)
        # In some corpora each row has columns that say which languages its texts are in.
        naming = [row for row in top if len(row.cells) > 2 and columns.language_places(row.cells)]
        data = naming if len({tuple(row.cells) for row in naming}) > max(len(top) // 2, 1) else []
        languages = [] if first in data else columns.language_places(first.cells)
        if columns.numbers:
            cells = {cell.lower() for cell in first.cells}
            return first if languages or cells >= set(columns.usual) else None, columns.numbers
        for row in top:
            if row not in data and (places := columns.find(row.cells, self._file.at(row.line))):
                return row, places
        if len(languages) == 2 and columns.named is None and columns.languages is None:
            return first, (languages[0], languages[1])
        if languages or columns.named is not None:
            raise columns.not_found(place, first.cells, offers_languages=bool(languages))
        if _may_be_header(first.cells, columns):
            raise ValueError(
                f"{columns.not_found(place, first.cells)} If that line is no header, number them: "
                "`--columns 1 2`."
            )
        if columns.languages is not None and not data:
            warnings.warn(
                f"{self._file.name} names no languages, so its first column is the source. For "
                "the other direction, give `--columns 2 1` in place of `--languages`.",
                stacklevel=2,
            )
        return None, (0, 1)

    def _check_width(self, line: int, cells: list[str], width: int) -> None:
        first, second = self._columns.usual
        place, is_first = self._file.at(line), line == self._first_line
        if len(cells) <= max(self._places):
            if self._first_line:
                raise ValueError(
                    f"{place}: there is no tab (in CSV, no comma) before column "
                    f"{len(cells) + 1}. Complete the row, or remove it."
                )
            hint = " If this is one of two aligned files, give both." if first == "source" else ""
            raise ValueError(
                f"{place}: there is no tab (in CSV, no comma) between {first} and {second}. Name "
                f"another divider with `--delimiter`.{hint}"
            )
        extra = list(filter(None, cells[width:]))
        if not extra or (self.is_guessed and len(extra) == 1 and _ATTRIBUTION.match(extra[0])):
            return
        if is_first:
            raise ValueError(
                f"{place}: there are {len(cells)} columns, {[cell[:30] for cell in cells[:30]]}. "
                "If this is a header, name two with `--columns A B`; if not, give it the "
                f"numbers of the {first} and the {second}, counted from 1."
            )
        raise ValueError(
            f"{place}: there are {len(cells)} columns, not {width}. Put quotation marks around a "
            "cell that holds the divider."
        )


def _is_title(cells: list[str]) -> bool:
    return sum(map(bool, cells)) < 2


def _may_be_header(cells: list[str], columns: Columns) -> bool:
    """As `sentence` and `label`, or `input` and `output`. `source` and `Quelle` look the same."""
    if any(cell.lower() in columns.usual for cell in cells):
        return True
    if cells == ["0", "1"]:  # pandas's names
        return True
    return len({cell.lower() for cell in cells if _is_column_name(cell)}) > 1


def _is_column_name(cell: str) -> bool:
    """As `input`, `English sentence` and `Source (EN)` are."""
    words = re.findall(r"[^\W\d_]+", cell)
    others = [word for word in words if not _HEADER_WORDS.fullmatch(word)]
    return len(others) < len(words) and all(map(language_of, others))
