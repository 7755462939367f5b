"""The rows of a file with a word on each line, which quotes and comments by rules of its own."""

import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.text_file import TextFile

_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's numbers for a contraction and an elided word
_CONLL_U_COLUMNS = 10
_WRAPPED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def word_rows(file: DataFile, columns: Columns) -> Iterator[Row]:
    """A row without cells stands between two sentences."""
    if file.format == "text":
        top = "\n".join(file.text.first_lines(20))
        has_commas = any(columns.has_usual(re.split("[,;]", line)) for line in top.split("\n"))
        is_csv = file.text.ending == "csv" and " " not in top.partition("\n")[0]
        if "\t" in top or not (has_commas or is_csv):
            return _lines(file.text, is_numbered=(columns.numbers or (0,))[0] > 0)
    return _with_gaps(file.rows(None, columns.has_usual))


def _with_gaps(rows: Iterator[Row]) -> Iterator[Row]:
    last = None
    for row in rows:
        yield from [] if last in (None, row.line - 1) else [Row(row.line - 1, [])]
        is_comment = row.cells[0].startswith("# ") and not any(row.cells[1:])
        yield from [] if is_comment else [row]
        last = row.line


def _lines(file: TextFile, is_numbered: bool) -> Iterator[Row]:
    has_tabs = any("\t" in line.strip(" \t") for line in file.lines() if line[:2] != "# ")
    separator, is_quoted = "\t" if has_tabs else " ", has_tabs and _is_quoted(file)
    width, is_gap = 0, True
    for number, line in enumerate(file.lines(), 1):
        cells = [cell.strip(" ") for cell in line.split(separator)]
        if is_quoted:
            cells = [c[1:-1].replace('""', '"') if _WRAPPED.fullmatch(c) else c for c in cells]
        width = width or (len(cells) if has_tabs and all(cells) else 0)
        if len(cells) != width or cells[0] or not cells[-1]:  # else a sentence's number is left out
            cells = list(filter(None, cells))
        if not line.strip() or not cells or cells[0].startswith("-DOCSTART-"):
            yield from [] if is_gap else [Row(number, [])]
            is_gap = True
        elif not _is_comment(line.strip(" \t"), has_tabs, is_numbered):
            is_gap = False
            if len(cells) != _CONLL_U_COLUMNS or not _NOT_A_WORD.fullmatch(cells[0]):
                yield Row(number, cells)


def _is_comment(line: str, has_tabs: bool, is_numbered: bool) -> bool:
    """`#` is also a word, so only a line that cannot be one counts."""
    cannot_be = " = " in line or line.startswith("# id ") or (has_tabs and "\t" not in line)
    return line.startswith("#") if is_numbered else line.startswith("# ") and cannot_be


def _is_quoted(file: TextFile) -> bool:
    """By a spreadsheet, which leaves no mark bare. Unlike a table's, no cell here spans lines."""
    has_reason, wraps_all = False, True
    for cell in (cell for line in file.lines() for cell in line.split("\t") if cell):
        if '"' in cell and not (len(cell) > 2 and _WRAPPED.fullmatch(cell)):
            return False
        has_reason = has_reason or (cell[0] == '"' and bool(re.search('[",;]', cell[1:-1])))
        wraps_all = wraps_all and (cell[0] == '"' or cell.isdecimal())
    return has_reason or wraps_all
