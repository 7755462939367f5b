"""Two named columns, from a TSV, CSV or JSON Lines file."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer_blocks.data.lines import read_lines

Row = tuple[str, str]
Rows = dict[int, list[str]]  # by line number
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_LONGEST_CELL = 2**31 - 1
_LINES_ABOVE_A_HEADER = 20


class Table(NamedTuple):
    rows: dict[int, Row]  # by line number
    has_names: bool


def read_table(
    path: str | os.PathLike[str],
    usual_names: Row,
    columns: Sequence[str] | None,
    encoding: str | None,
) -> Table:
    """Without `columns`, a header is optional."""
    names = usual_names if columns is None else tuple(columns)
    if len(names) != 2 or isinstance(columns, str):
        raise ValueError(f"`columns` must be two names; got {columns!r}.")
    lines = read_lines(path, encoding)
    if _is_json_lines(path, lines):
        return Table(dict(_json_rows(path, lines, names)), has_names=True)
    delimiter = _delimiter(path, lines, names)
    if delimiter == "\t":
        split = {number: line.split("\t") for number, line in enumerate(lines, 1)}
    else:
        split = _csv_rows(path, lines, delimiter)
    rows = {
        n: [cell.strip() for cell in cells] for n, cells in split.items() if "".join(cells).strip()
    }
    header_line = _header_line(path, rows, names, needs_header=columns is not None)
    chosen = dict(_choose_columns(path, rows, names, header_line))
    chosen = _without_spreadsheet_quotes(chosen) if delimiter == "\t" else chosen
    return Table(chosen, has_names=header_line > 0)


def _suffixes(path: str | os.PathLike[str]) -> set[str]:
    return {suffix.lower() for suffix in Path(path).suffixes}


def _is_json_lines(path: str | os.PathLike[str], lines: list[str]) -> bool:
    first = next((line.strip() for line in lines if line.strip()), "")
    looks_so = first.startswith('{"') and first.endswith("}") and "\t" not in first
    return looks_so or bool(_suffixes(path) & {".jsonl", ".ndjson", ".json"})


def _json_rows(path: object, lines: list[str], names: Sequence[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"{place}: JSON Lines needs one whole JSON object on each line.")
        values = {key.strip().lower(): value for key, value in record.items()}
        if not {name.lower() for name in names} <= values.keys():
            raise ValueError(f"{place}: {_not_found(names, list(record))}")
        first, second = (_json_text(place, name, values[name.lower()]) for name in names)
        yield number, (first, second)


def _json_text(place: str, name: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{place}: `{name}` must be one string or number; got {value!r}.")
    return json.dumps(value) if isinstance(value, bool) else str(value or "").strip()


def _not_found(names: Sequence[str], found: Sequence[str]) -> str:
    shown = [cell[:30] for cell in found]
    return (
        f"there are no columns `{names[0]}` and `{names[1]}` among {shown}. Name the two to read "
        "with `--columns A B` (in Python, `columns=`)."
    )


def _delimiter(path: str | os.PathLike[str], lines: list[str], names: Sequence[str]) -> str:
    """The one that divides the header or, without a header, that the file's name suggests."""
    top = [line for line in lines if line.strip()][:_LINES_ABOVE_A_HEADER]
    for line in top:
        for delimiter in "\t,;":
            if _header_places(line.split(delimiter), names):
                return delimiter
    if ".csv" not in _suffixes(path):
        return "\t"
    return max(",;\t", key=lambda delimiter: sum(delimiter in line for line in top))


def _csv_rows(path: object, lines: list[str], delimiter: str) -> Rows:
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number = {}, 1
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        for cells in reader:
            rows[number], number = cells, reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {number}: this is not valid CSV ({error}). Wrap a cell that holds a "
            "quotation mark in quotation marks, and double its own."
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _header_places(cells: Sequence[str], names: Sequence[str]) -> list[int]:
    found = [cell.strip().strip('"').lower() for cell in cells]
    wanted = [name.lower() for name in names]
    return list(map(found.index, wanted)) if set(wanted) <= set(found) else []


def _header_line(path: object, rows: Rows, names: Sequence[str], needs_header: bool) -> int:
    """0 if there is none. Above a header may be titles, of one cell each."""
    top = next((number for number, cells in rows.items() if sum(map(bool, cells)) > 1), 0)
    if not top or _header_places(rows[top], names):
        return top
    if needs_header or _looks_like_header(rows[top], names):
        raise ValueError(f"{path}, line {top}: {_not_found(names, rows[top])}")
    return 0


def _choose_columns(
    path: object, rows: Rows, names: Sequence[str], header_line: int
) -> Iterator[tuple[int, Row]]:
    header = rows.get(header_line, names)
    (first, second), width = _header_places(header, names) if header_line else (0, 1), len(header)
    for number, cells in rows.items():
        if number <= header_line:
            continue
        if len(cells) <= max(first, second):
            hint = " If this is one of two aligned files, give both." if "source" in names else ""
            raise ValueError(
                f"{path}, line {number}: there is no tab (in CSV, no comma) between {names[0]} "
                f"and {names[1]}.{hint}"
            )
        if any(cells[width:]):
            raise ValueError(
                f"{path}, line {number}: there are {len(cells)} columns. Keep two, or name them "
                f"all in a header that has `{names[0]}` and `{names[1]}`."
            )
        yield number, (cells[first], cells[second])


def _looks_like_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """As `sentence` and `label` do, where one of the two names is there."""
    return any(_header_places(cells, [name]) for name in names)


def _without_spreadsheet_quotes(rows: dict[int, Row]) -> dict[int, Row]:
    """A spreadsheet wraps each cell that holds a quotation mark, and doubles the mark.

    Other programs write cells as they are, and then a sentence may be wrapped in quotation marks
    of its own. So marks are removed only if the whole file follows the spreadsheet's rule.
    """
    cells = [cell for row in rows.values() for cell in row if cell]
    with_marks = [cell for cell in cells if '"' in cell]
    follows_rule = all(_QUOTED_CELL.fullmatch(cell) for cell in with_marks)
    has_reason = len(with_marks) == len(cells) or any('""' in cell[1:-1] for cell in with_marks)
    if not (follows_rule and has_reason):
        return rows
    return {number: (_unquote(one), _unquote(other)) for number, (one, other) in rows.items()}


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if '"' in cell else cell
