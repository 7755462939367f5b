"""Two keys of each record in a JSON Lines file."""

import json
from collections.abc import Iterator
from typing import Any

from keras_transformer_blocks.data.columns import Columns
from keras_transformer_blocks.data.skips import Entry, Skips
from keras_transformer_blocks.data.text_file import TextFile

# Numbers keep their digits. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


def is_json_lines(file: TextFile) -> bool:
    if file.ending in ("jsonl", "ndjson", "json"):
        return True
    return any(_record(line) for line in file.first_lines(1))


def json_entries(file: TextFile, columns: Columns, skips: Skips) -> Iterator[Entry]:
    keys: list[str] = []
    places, has_found = None, False
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        place, record = file.at(number), _record(line)
        if record is None:
            raise ValueError(f"{place}: JSON Lines needs one whole JSON object on each line.")
        fields = _fields(record)
        earlier_keys, keys = keys, [key for key, _ in fields]
        if keys != earlier_keys:
            places = columns.find(keys, place)
        if places is not None:
            has_found = True
            first, second = (_text(place, *fields[index]) for index in places)
            yield Entry(number, (first, second))
        elif has_found:
            skips.add("without one of the two keys", number)
        else:  # the order of keys says nothing of which language is the source
            raise columns.not_found(place, keys)


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _fields(record: dict[str, Any]) -> list[tuple[str, Any]]:
    """Hugging Face's corpora have their languages inside `translation`."""
    if isinstance(record.get("translation"), dict):
        inner = record.pop("translation")
        record = {**inner, **record, **inner}  # they come first, and hide an outer `id`
    return list(record.items())


def _text(place: str, name: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{place}: `{name}` must be one string or number; got {value!r:.60}.")
    text = json.dumps(value) if isinstance(value, bool) else str(value or "").strip()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{place}: `{name}` has half of a character, as `\\ud83d` is.") from None
    return text
