"""What a column of labels holds: a name, several names, or a number in each cell."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator

from keras_transformer_blocks.data.readers.cells import Number
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.errors import UsageError, mistake

_DIVIDERS = "[,;|，、；｜､،؛\n]"
_WITHOUT_COMMA = re.compile(r"""['"]\s+['"]""")
_NUMBERS = {  # by decimal mark. India groups the higher digits in twos.
    mark: re.compile(
        rf"[-+]?([1-9]\d?\d?([{other}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}|\d*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SUMMARY = re.compile(
    r"(?i)((grand|sub)[ -]?)?((?P<sum>total[et]?|summ?[ae]?|som+[ea]|gesamt\w*|итого|всего"
    r"|合計|合计|总计|總計|합계)|average|mean|avg|mittelwert|durchschnitt|moyenne|media|promedio"
    r"|平均)(?P<more> \w+)?\W*"
)


def _as_whole(label: str) -> str:
    """A class's number, without what a spreadsheet adds to it. Any other label stays."""
    number = re.fullmatch(r"([-−]?\d+)([.,]0)?", label)
    return number[1].replace("−", "-") if number else label


def without_label(rows: Iterable[Entry], missing: str) -> Iterator[Entry]:
    for line, (text, label, *second) in rows:
        yield Entry(line, (text, "" if missing in (label, _as_whole(label)) else label, *second))


def with_classes(
    file: DataFile, rows: Iterable[Entry], skips: Skips, may_skip_minus_one: bool
) -> Iterator[Entry]:
    """If `1` and `1.0` both occur, they are one class. `rows` are read twice."""
    labels = {row.cells[1] for row in rows}
    unlabeled = _minus_ones(file, labels) if may_skip_minus_one else set()
    classes = labels - unlabeled
    is_mixed = len(set(map(_as_whole, classes))) < len(classes)
    for line, (text, label, *second) in rows:
        if label in unlabeled:
            skips.add("without a label, but for a -1 that `--missing-label ''` would keep", line)
        else:
            yield Entry(line, (text, _as_whole(label) if is_mixed else str(label), *second))


def _minus_ones(file: DataFile, labels: set[str]) -> set[str]:
    """Where classes are numbered from 0, each spelling of -1, which stands for none."""
    numbers = set(map(_as_whole, labels)) - {""}
    are_classes = all(map(str.isdecimal, numbers - {"-1"})) and (
        "0" in numbers or len(numbers) == 1
    )
    is_sentiment = numbers == {"-1", "0", "1"} and not file.has_records
    if is_sentiment or numbers == {"-1", "0"}:
        raise mistake(
            "missing_label",
            f"{file.name}: the label -1 may be a class of its own, or stand for none. Give "
            "`--missing-label ''` to keep its rows, or `--missing-label -1` to skip them.",
        )
    return {label for label in labels if are_classes and _as_whole(label) == "-1"}


def with_values(file: DataFile, rows: Iterable[Entry], skips: Skips) -> Iterator[Entry]:
    """With a float in each label's place, and without totals. `rows` are read twice.

    `250.000` can be read in two ways. The column's other numbers must show which is meant.
    """
    marks: set[str] = set()
    phrases = 0  # beyond the single words, among which "total" may be an example
    for _, (text, cell, *_) in rows:
        if not isinstance(cell, Number) and len(readings := _readings(cell)) == 1:
            marks.update(readings)
        phrases += 1 if " " in text else -1
    total, count = 0.0, 0
    for line, (text, cell, *second) in rows:
        value = _value_of(cell, marks, file.at(line)) if cell else None
        summary = _SUMMARY.fullmatch(text or "".join(second))
        sums_up = count > 1 and any(
            math.isclose(value or 0, total / n, rel_tol=0.02) for n in (1, count)
        )
        if summary and (sums_up or (summary["sum"] and not summary["more"] and phrases > 0)):
            skips.add("that sum up the rows", line)
            continue
        total, count = total + (value or 0), count + (value is not None)
        yield Entry(line, (text, "" if value is None else value, *second))


def _value_of(cell: str, marks: set[str], place: str) -> float:
    readings, marks = _readings(cell), {"."} if isinstance(cell, Number) else marks
    values = {value for mark, value in readings.items() if mark in marks} or {*readings.values()}
    if not values:
        raise UsageError(
            f"{place}: {cell[:30]!r} is not a number such as 3.5. If it stands for none, give it "
            "to `--missing-label`. If it is in a header, name both columns with `--columns`."
        )
    if len(values) > 1:
        raise UsageError(
            f"{place}: {cell!r} is ambiguous, since its mark may divide thousands or begin "
            f"decimals. Write it as {max(values, key=abs):.0f}, or as {min(values, key=abs):.4f}."
        )
    return values.pop()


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
        listed = re.sub(r"^\{(.*)\}$", r"\1", cell)  # as PostgreSQL writes an array
        names = list(filter(None, map(str.strip, re.split(_DIVIDERS, listed))))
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
