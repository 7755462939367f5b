"""Text without labels: a plain file, or one column of a table."""

import itertools
import os
from collections.abc import Iterator
from typing import Any, Literal, overload

from keras_transformer_blocks.data.readers.formats import BY_ENDING, DataFile
from keras_transformer_blocks.data.readers.headers import TOP_ROWS
from keras_transformer_blocks.data.readers.json_file import Records
from keras_transformer_blocks.data.readers.records import as_text
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.spool import Spool, SpooledText
from keras_transformer_blocks.errors import UsageError, mistake, warn


@overload
def read_text(
    path: str | os.PathLike[str], *, encoding: str | None = ..., stream: Literal[False] = ...
) -> str: ...
@overload
def read_text(
    path: str | os.PathLike[str], *, encoding: str | None = ..., stream: bool
) -> str | SpooledText: ...
def read_text(
    path: str | os.PathLike[str], *, encoding: str | None = None, stream: bool = False
) -> Any:
    """Read a whole file to one string, plain or compressed, with every line end as `\\n`.

    Of JSON, Parquet or .xlsx, it gives the texts of `read_documents` with a blank line between.

    Args:
        encoding: By default as the bytes show.
        stream: Keep the text in a temporary file. A task takes the result in place of the string.

    Example:
        >>> _ = Path("play.txt").write_bytes(b"To be,\\r\\nor not")
        >>> ktb.data.read_text("play.txt")
        'To be,\\nor not'
    """
    file = DataFile(path, encoding)
    texts = _texts(file, None, None) if _is_table(file) else _whole(file)
    if not isinstance(texts, SpooledText):
        texts = SpooledText(f"\n\n{text}" if n else text for n, text in enumerate(texts))
    return texts if stream else str(texts)


def read_documents(
    path: str | os.PathLike[str],
    *,
    column: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
) -> Any:
    """Read a list with the `text` of each record or row of a table. A plain file is one text.

    Args:
        path: JSON Lines, JSON, Parquet, .xlsx, CSV or TSV; or plain text.
        column: Another name than `text`.
        delimiter, encoding, stream: As in `read_pairs`.

    Example:
        >>> _ = Path("posts.jsonl").write_text('{"body": "Hello."}\\n{"body": "Bye."}')
        >>> ktb.data.read_documents("posts.jsonl", column="body")
        ['Hello.', 'Bye.']
    """
    texts = texts_in(path, column, delimiter, encoding)
    if isinstance(texts, SpooledText):
        return [texts if stream else str(texts)]
    return texts if stream else list(texts)


def texts_in(
    path: str | os.PathLike[str],
    column: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> SpooledText | Spool[str]:
    return _texts(DataFile(path, encoding), column, delimiter)


def _is_table(file: DataFile) -> bool:
    """CSV, and JSON under another name, may also be meant as plain text."""
    is_binary = file.format in ("Parquet", "a workbook")
    return is_binary or file.text.ending in ("json", "jsonl", "ndjson")


def _whole(file: DataFile) -> SpooledText:
    if not any(part.strip() for part in file.text.parts()):
        raise UsageError(f"There is no text in {file.name}.")
    return SpooledText(file.text.text())


def _texts(file: DataFile, column: str | None, delimiter: str | None) -> SpooledText | Spool[str]:
    name, is_table = column or "text", bool(column or delimiter) or _is_table(file)
    is_table = is_table or (file.format != "text" and file.text.ending in BY_ENDING)  # it raises
    if not (is_table or file.has_records or file.text.ending in ("csv", "tsv")):
        return _whole(file)
    try:
        records = file.records(delimiter) if file.has_records else _rows(file, name, delimiter)
        first = list(itertools.islice(records, 1))
    except UsageError:
        if is_table:
            raise
        first = []
    keys = [key for _, record in first for key in record]
    if found := [key for key in keys if key.lower() == name.lower()]:
        skips = Skips(file.name, file.unit)
        below = itertools.chain(first if file.has_records else (), records)
        entries = skips.complete(_entries(file, below, found[0]), ("text",))
        return Spool(entry.cells[0] for entry in entries)
    lack = f"{file.name} has no column `{name}`{f' among {keys[:30]}' if keys else ''}"
    remedy = "Name the one to read with `--column` (in Python, `read_documents(column=)`)"
    if {"prompt", "completion"} <= set(keys):
        remedy += ", or to generate completions, give `--columns prompt completion`"
    if is_table:
        hint = " To read it as plain text, name the file .txt." * ("JSON" in file.format)
        raise mistake("column", f"{lack}. {remedy}.{hint}")
    warn(f"{lack}, so all of it is read as plain text. {remedy}.")
    return _whole(file)


def _rows(file: DataFile, name: str, delimiter: str | None) -> Records:
    """The header comes first."""

    def is_header(cells: list[str]) -> bool:
        return name.lower() in (cell.strip('" ').lower() for cell in cells)

    if delimiter is None and file.format == "text" and is_header(file.text.first_lines(1)):
        delimiter = "," if file.text.ending == "csv" else "\t"  # there is only one column
    rows = file.rows(delimiter, lambda cells: len(cells) > 1 and is_header(cells))
    top = list(itertools.islice(rows, TOP_ROWS))
    start = next((place for place, row in enumerate(top) if is_header(row.cells)), 0)
    for line, cells in itertools.chain(top[start:], rows):
        header = top[start].cells
        if any(cells[len(header) :]) and file.format == "text":
            raise UsageError(
                f"{file.at(line)}: it has more cells than the header. Put quotation marks around "
                "a cell that holds the divider."
            )
        yield line, dict(itertools.zip_longest(header, cells[: len(header)]))


def _entries(file: DataFile, records: Records, key: str) -> Iterator[Entry]:
    for number, record in records:
        text = as_text(file.at(number), key, record.get(key))
        yield Entry(number, (text if text.strip() else "",))
