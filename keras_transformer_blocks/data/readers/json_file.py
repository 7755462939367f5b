"""The records of JSON Lines, or of one JSON array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from keras_transformer_blocks.data.readers.cells import Number, Row
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line or its number
# Numbers keep their digits. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=Number, parse_constant=lambda _: None, strict=False
)


def format_of(head: str, ending: str) -> str | None:
    first, *others = head.strip().split("\n", 1)
    if ending == "json" and not (others and record_in(first)):
        return "JSON rows" if re.match(r"\s*\[\s*\[", head) else "JSON"
    if re.match(r'\s*\[\s*\{\s*"', head):
        try:  # a line of text may begin with an array too
            return None if head.strip()[_DECODER.raw_decode(head.strip())[1] :] else "JSON"
        except (ValueError, RecursionError):
            return "JSON"
    return "JSON Lines" if ending in ("jsonl", "ndjson") or record_in(first) else None


def record_in(line: str) -> dict[str, Any] | None:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def lines(file: TextFile) -> Records:
    for number, line in enumerate(file.lines(), 1):
        if (record := record_in(line)) is not None:
            yield number, record
        elif line.strip():
            place = file.at(number)
            raise UsageError(f"{place}: JSON Lines needs one whole JSON object on each line.")


def array_records(file: TextFile) -> Records:
    for number, record in enumerate(_array(file), 1):
        yield number, record if isinstance(record, dict) else {"text": record}


def rows(file: TextFile) -> Iterator[Row]:
    for number, row in enumerate(_array(file), 1):
        if not isinstance(row, list) or not all(isinstance(cell, str | None) for cell in row):
            raise UsageError(f"{file.name}, row {number}: it must be a list of strings or numbers.")
        if any(cells := [(cell or "").strip() for cell in row]):
            yield Row(number, cells)


def _array(file: TextFile) -> list[Any]:
    """It may be an object's `data`. pandas then names the `columns` of its rows."""
    try:
        value = _DECODER.decode("".join(file.text()))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.name} is not valid JSON: {error}.") from None
    if isinstance(value, dict) and isinstance(value.get("data"), list):
        names, rows = value.get("columns"), value["data"]
        if not (isinstance(names, list) and all(isinstance(row, list) for row in rows)):
            return rows
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    return value if isinstance(value, list) else [value]
