"""Text without labels: a plain file, or one column of a table."""

import os
from typing import Any, Literal, overload

from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import BY_ENDING, DataFile
from keras_transformer_blocks.data.readers.skips import Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import Spool, SpooledText
from keras_transformer_blocks.errors import UsageError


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
    texts = _texts(DataFile(path, encoding), column, delimiter)
    if isinstance(texts, SpooledText):
        return [texts if stream else str(texts)]
    return texts if stream else list(texts)


def _is_table(file: DataFile) -> bool:
    """CSV, and JSON under another name, may also be meant as plain text."""
    is_binary = file.format in ("Parquet", "a workbook")
    return is_binary or file.text.ending in ("json", "jsonl", "ndjson")


def _whole(file: DataFile) -> SpooledText:
    if not any(part.strip() for part in file.text.parts()):
        raise UsageError(f"There is no text in {file.name}.")
    return SpooledText(file.text.text())


def _texts(file: DataFile, column: str | None, delimiter: str | None) -> SpooledText | Spool[str]:
    if not (column or delimiter or _is_table(file) or file.text.ending in ("csv", "tsv")):
        has_texts = file.has_records and '"text"' in next(file.text.text()).lower()
        if not (has_texts or file.text.ending in BY_ENDING):  # A translation memory is refused.
            return _whole(file)
    wanted = Columns(("text",), [column] if column else None, keeps_spaces=True)
    skips = Skips(file.name, file.unit)
    entries, _ = table_entries(file, wanted, delimiter, skips)
    return Spool(entry.cells[0] for entry in skips.complete(entries, wanted.usual))
