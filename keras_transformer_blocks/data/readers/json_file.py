"""The records of JSON Lines, or of one JSON array."""

import json
from collections.abc import Iterator
from typing import Any

from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line or its number
# Numbers keep their digits. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


def format_of(file: TextFile) -> str | None:
    first, *others = next(file.text()).strip().split("\n", 1)
    if file.ending == "json" and not (others and record_in(first)):
        return "JSON"
    return "JSON Lines" if file.ending in ("jsonl", "ndjson") or record_in(first) else None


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
    """The array may be an object's `data`. A list in it has numbers as its keys."""
    try:
        value = _DECODER.decode("".join(file.text()))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.name} is not valid JSON: {error}.") from None
    if isinstance(value, dict) and isinstance(value.get("data"), list):
        value = value["data"]
    for number, record in enumerate(value if isinstance(value, list) else [value], 1):
        if isinstance(record, list):
            record = {str(place): cell for place, cell in enumerate(record, 1)}
        yield number, record if isinstance(record, dict) else {"text": record}
