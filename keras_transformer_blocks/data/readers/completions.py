"""Prompts, each with its completion."""

import os
from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.skips import Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import collected

NAMES = ("prompt", "completion")


def read_completions(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
) -> Any:
    """A record's texts keep their spaces. A table's cells cannot, so there one divides the two."""
    file = DataFile(path, encoding)
    skips = Skips(file.name, file.unit)
    entries, _ = table_entries(file, Columns(NAMES, columns, keeps_spaces=True), delimiter, skips)
    space = "" if file.has_records else " "
    pairs = ((prompt, space + text) for _, (prompt, text) in skips.complete(entries, NAMES))
    return collected(pairs, stream)
