"""Some fields of each record, from JSON, Parquet, or a table that has records in a column."""

import ast
import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from keras_transformer_blocks.data.readers.cells import Number, Row
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.json_file import Records, record_in
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.errors import UsageError

_NESTED = "translation"  # where Hugging Face's corpora have their languages


def record_entries(
    file: DataFile, records: Records, columns: Columns, skips: Skips
) -> Iterator[Entry]:
    for number, both in picked(file, records, columns, skips):
        if columns.has_lists and isinstance(both[1][1], list):
            both[1] = both[1][0], json.dumps(both[1][1], default=str)
        texts = [as_text(file.at(number), *field) for field in both]
        yield Entry(
            number,
            tuple(
                text if columns.keeps_spaces and text.strip() else text.strip() for text in texts
            ),
        )


def picked(
    file: DataFile, records: Records, columns: Columns, skips: Skips
) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """Each record's number, and the name and value of each of its fields."""
    keys: list[str] = []
    places, second = None, None
    for number, record in records:
        if isinstance(record.get(_NESTED), dict):
            inner = record.pop(_NESTED)
            record = {**inner, **record, **inner}  # they come first, and hide an outer `id`
        earlier_keys, keys = keys, list(record)
        if keys != earlier_keys:
            places = columns.find(keys, file.at(number))
        if places is not None:
            if second is None or (not second and keys != earlier_keys):
                own = [keys[place] for place in columns.pair_place(keys, file.at(number))]
                if own and second is not None:
                    raise UsageError(
                        f"{file.at(number)} has `{own[0]}`, which those before it lack. Give it to "
                        "every record, or leave it out with `--columns text label`."
                    )
                second = own
            yield number, [(key, record.get(key)) for key in (*(keys[n] for n in places), *second)]
        elif second is not None or record.get(_NESTED, "") is None:
            skips.add(
                "without one of the two keys" if columns.usual[1:] else "without a text", number
            )
        else:  # the order of keys says nothing of which language is the source
            raise columns.not_found(file.at(number), keys)


def as_text(place: str, name: str, value: object) -> str:
    if isinstance(value, list | dict | bytes):
        is_label = isinstance(value, list) and "label" in name.lower()
        hint = " For several labels, give `--problem multi_label`." * is_label
        raise UsageError(
            f"{place}: `{name}` must be one string or number; got {value!r:.60}.{hint}"
        )
    is_missing = value is None or value != value  # as NaN is
    text = "" if is_missing else json.dumps(value) if isinstance(value, bool) else str(value)
    if isinstance(value, float | Number) and text:
        return Number(text)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{place}: `{name}` has half of a character, as `\\ud83d` is.") from None
    return text


def nested_records(file: DataFile, top: list[Row], rows: Iterable[Row]) -> Records | None:
    """Saved as CSV, such a corpus has a Python dict or a JSON object in each cell of one column."""
    header = next((row for row in top[:-1] if _NESTED in row.cells), None)
    if header is None:
        return None
    place = header.cells.index(_NESTED)

    def parsed(row: Row) -> dict[str, Any]:
        cell = "".join(row.cells[place : place + 1])
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return {str(k): v for k, v in dict(record_in(cell) or ast.literal_eval(cell)).items()}
        return {}

    if not parsed(top[top.index(header) + 1]):
        return None
    return ((row.line, parsed(row)) for row in rows if row.line > header.line)
