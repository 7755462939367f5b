"""What a column of labels holds: a name, several names, or a number in each cell."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator

from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.errors import UsageError, mistake

_DIVIDERS = "[,;|，、；｜､،؛]"
_WITHOUT_COMMA = re.compile(r"""['"]\s+['"]""")
_NUMBERS = {  # by decimal mark
    mark: re.compile(rf"[-+]?([1-9]\d?\d?([{other}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_SUMMARY = re.compile(
    r"(?i)((grand|sub) ?)?(total[et]?|summ?[ae]?|som+[ea]|gesamt\w*|average|mean|avg|mittelwert"
    r"|durchschnitt|moyenne|media|promedio|итого|всего|合計|合计|总计|總計|합계|平均)( \w+)?\W*"
)


def without_minus_one(file: DataFile, rows: Iterable[Entry]) -> Iterator[Entry]:
    """Where classes are numbered from 0, -1 stands for none. `rows` are read twice."""
    numbers = {row.cells[1].removesuffix(".0") for row in rows} - {""}
    are_classes = all(map(str.isdecimal, numbers - {"-1"})) and (
        "0" in numbers or len(numbers) == 1
    )
    if numbers == {"-1", "0", "1"} and not file.has_records:  # as sentiment often is
        raise mistake(
            "missing_label",
            f"{file.name}: the label -1 may be a class beside 0 and 1, or stand for none. Give "
            "`--missing-label ''` to keep its rows, or `--missing-label -1` to skip them.",
        )
    return without_label(rows, "-1" if are_classes else "")


def without_label(rows: Iterable[Entry], missing: str) -> Iterator[Entry]:
    for line, (text, label, *second) in rows:
        yield Entry(
            line, (text, "" if missing in (label, label.removesuffix(".0")) else label, *second)
        )


def with_values(file: DataFile, rows: Iterable[Entry], skips: Skips) -> Iterator[Entry]:
    """With a float in each label's place, and without totals. `rows` are read twice.

    `250.000` can be read in two ways. The column's other numbers must show which is meant.
    """
    marks = {mark for row in rows for mark in _sure_mark(_readings(row.cells[1]))}
    usual = marks or ({"."} if file.format != "text" else set())  # other formats store numbers
    total, count = 0.0, 0
    for line, (text, cell, *second) in rows:
        readings = _readings(cell)
        values = {value for mark, value in readings.items() if mark in usual} or {
            *readings.values()
        }
        if cell and not values:
            raise UsageError(
                f"{file.at(line)}: {cell[:30]!r} is not a number such as 3.5. If it is in a "
                "header, name the text's and the label's column with `--columns`."
            )
        if len(values) > 1:
            raise UsageError(
                f"{file.at(line)}: {cell!r} is ambiguous, since its mark may divide thousands or "
                f"begin decimals. Write it as {max(values, key=abs):.0f}, or as "
                f"{min(values, key=abs):.4f}."
            )
        value = values.pop() if values else None
        sums_up = count > 1 and any(
            math.isclose(value or 0, total / n, rel_tol=0.02) for n in (1, count)
        )
        if sums_up and _SUMMARY.fullmatch(text or "".join(second)):
            skips.add("that sum up the rows above", line)
            continue
        total, count = total + (value or 0), count + (value is not None)
        yield Entry(line, (text, [] if value is None else [value], *second))


def _sure_mark(readings: dict[str, float]) -> list[str]:
    return list(readings) if len(readings) == 1 else []


def _readings(cell: str) -> dict[str, float]:
    """The number for each decimal mark with which the cell is one."""
    plain = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("٫", ".")
    plain, found = re.sub(r"(?<=\d)[ '’٬](?=\d{3}(?!\d))", "", plain), {}
    for mark, pattern in _NUMBERS.items():
        with contextlib.suppress(ValueError):
            value = float(plain.replace("," if mark == "." else ".", "").replace(mark, "."))
            if pattern.fullmatch(plain) and math.isfinite(value):
                found[mark] = value
    return found


def names_in(cell: str, place: str) -> list[str]:
    if re.match(r"""\[|[({]\s*(["'\d]|[)}])""", cell):
        names = _listed(cell, place)
    else:
        names = list(filter(None, map(str.strip, re.split(_DIVIDERS, cell))))
    flags = " ".join(names).replace(".0", "").lower().split()
    if len(flags) > len({*flags}) and ({*flags} <= {"0", "1"} or {*flags} <= {"true", "false"}):
        raise UsageError(
            f"{place}: {cell[:60]!r} has a 0 or a 1 for each class. List the names that apply."
        )
    return list(dict.fromkeys(names))


def _listed(cell: str, place: str) -> list[str]:
    for parse in (json.loads, ast.literal_eval):  # pandas writes Python's form
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            names = parse(cell)
            is_list = isinstance(names, list | tuple | set)
            # NumPy's form has no commas, and Python would join its strings.
            if (
                is_list
                and all(isinstance(n, str | int) for n in names)
                and not _WITHOUT_COMMA.search(cell)
            ):
                return [
                    str(n).strip() for n in (sorted(names) if isinstance(names, set) else names)
                ]
    raise UsageError(f'{place}: {cell[:60]!r} is not a list of labels such as ["a", "b"].')
