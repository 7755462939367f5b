"""The rows of a TSV or CSV file: what divides its cells, and how they are quoted."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keras_transformer_blocks.data.readers.text_file import LONGEST_LINE, TextFile
from keras_transformer_blocks.errors import UsageError, invalid, mistake

_DELIMITERS = "\t,;"
_SAMPLE = 200  # lines
_EXCEL_DIRECTIVE = re.compile('"?sep=(.)"?')
_WITH_DOUBLED_MARKS = re.compile(r'"[^"]*(?:""[^"]*)+"')
_NEVER_WRAPPED = re.compile(r"[-+.\d]*|NA")
_ESCAPE = "\ud800"  # by which `csv` takes a stray CR for text. No decoded text has it.


class Number(str):
    """A cell that its file stores as a number, so that a point in it can only begin decimals."""

    def strip(self, characters: str | None = None) -> str:
        return self


class Row(NamedTuple):
    line: int
    cells: list[str]


class _NotCsvError(UsageError):
    pass


def read_rows(
    file: TextFile, delimiter: str | None, is_header: Callable[[list[str]], bool]
) -> Iterator[Row]:
    """The rows that are not empty, without spaces around their cells."""
    top = file.first_lines(_SAMPLE)
    directive = _EXCEL_DIRECTIVE.fullmatch(top[0]) if top else None
    is_guessed = delimiter is None
    if delimiter is None:
        delimiter = directive[1] if directive else _find_delimiter(file, top, is_header)
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or delimiter in '"\r\n ':
        raise invalid("delimiter", f"must be one character, such as ';'; got {delimiter!r}.")
    if delimiter == "\t" and not _is_quoted_by_spreadsheet(file):
        rows = _split_at_tabs(file, is_guessed)
    else:
        rows = (row for row, _ in _parse(file, delimiter))
    stripped = (Row(line, [cell.strip() for cell in cells]) for line, cells in rows)
    return itertools.islice((row for row in stripped if any(row.cells)), bool(directive), None)


def _parse(file: TextFile, delimiter: str) -> Iterator[tuple[Row, list[str]]]:
    """Each row as the `csv` module reads it, with the lines that it took."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in file.lines():
            taken.append(line)
            yield line.replace("\r", _ESCAPE + "\r") + "\n"

    reader = csv.reader(
        feed(), delimiter=delimiter, escapechar=_ESCAPE, skipinitialspace=True, strict=True
    )
    while True:
        number = reader.line_num + 1
        usual_limit = csv.field_size_limit(LONGEST_LINE)  # it is the whole process's
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise _NotCsvError(
                f"{file.at(number)}: this is not valid CSV ({error}). Wrap a cell that holds a "
                "quotation mark in quotation marks, and double its own."
            ) from None
        finally:
            csv.field_size_limit(usual_limit)
        if cells is None:
            return
        yield Row(number, cells), taken[:]
        taken.clear()


def _find_delimiter(file: TextFile, top: list[str], is_header: Callable[[list[str]], bool]) -> str:
    is_csv = file.ending == "csv"
    for line, delimiter in itertools.product(top[:20], ",;\t" if is_csv else _DELIMITERS):
        if is_header(line.split(delimiter)):
            return delimiter
    if not is_csv and any("\t" in line for line in top):
        return "\t"
    fitting = [each for each in _DELIMITERS if _divides_evenly(file, each)]
    # In prose, a space follows a comma or a semicolon.
    tight = [each for each in fitting if 2 * _lines_with(f"{each}(?! )", top) > len(top)]
    candidates = tight or (fitting if is_csv else [])
    if len(candidates) > 1:
        raise mistake(
            "delimiter",
            f"{file.at(1)}: each of {candidates} could divide the cells. Say which with "
            f"`--delimiter`, as in `--delimiter '{candidates[-1]}'`.",
        )
    if candidates:
        return candidates[0]
    # None fits every row, and the likeliest one leads to the row that is at fault.
    return max(",;\t", key=lambda each: _lines_with(f"{each}(?! )", top)) if is_csv else "\t"


def _lines_with(pattern: str, lines: list[str]) -> int:
    return sum(bool(re.search(pattern, line)) for line in lines)


def _divides_evenly(file: TextFile, delimiter: str) -> bool:
    rows = itertools.islice(_parse(file, delimiter), _SAMPLE)
    try:
        widths = {len(row.cells) for row, _ in rows if "".join(row.cells).strip()}
    except _NotCsvError:
        return False
    return len(widths) == 1 and widths != {1}


def _is_quoted_by_spreadsheet(file: TextFile) -> bool:
    """Other programs write TSV cells as they are, and a sentence may have marks of its own.

    So marks are removed only if the whole file can be read by a spreadsheet's rule, and shows a
    reason for them: a doubled mark, a tab or a line break in a cell, marks around every text, or
    around just those with a comma, as Excel sets them.
    """
    if not any('"' in part for part in file.parts()):
        return False
    has_reason, wraps_all, wraps_commas = False, True, True
    try:
        for row, lines in _parse(file, "\t"):
            plain = [line.split("\t") for line in lines]
            if row.cells and any(len(cells) != len(row.cells) for cells in plain):
                if len(row.cells) < 2:
                    return False
                has_reason = True
            for cell in itertools.chain(*plain):
                is_wrapped = cell.startswith('"')
                has_reason = has_reason or bool(_WITH_DOUBLED_MARKS.fullmatch(cell))
                wraps_all = wraps_all and (is_wrapped or bool(_NEVER_WRAPPED.fullmatch(cell)))
                wraps_commas = wraps_commas and is_wrapped == ("," in cell)
    except _NotCsvError:
        return False
    return has_reason or wraps_all or wraps_commas


def _split_at_tabs(file: TextFile, is_guessed: bool) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        cells = line.split("\t")
        is_wrapped_header = number == 1 and bool(re.fullmatch(r'"\w+"(\t"\w+")+', line))
        has_doubled = '""' in line and any(map(_WITH_DOUBLED_MARKS.fullmatch, cells))
        if is_guessed and (is_wrapped_header or has_doubled):
            raise mistake(
                "delimiter",
                f"{file.at(number)}: a cell is quoted as a spreadsheet would, but other lines are "
                "not. Save the file again or, if all its marks are text, give `--delimiter tab`.",
            )
        yield Row(number, cells)
