"""Prompts, each with its completion."""

import os
from collections.abc import Sequence

from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.skips import Skips
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.spool import Spool

NAMES = ("prompt", "completion")


def completions_in(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> Spool[tuple[str, ...]]:
    """A record's texts keep their spaces, since the completion follows its prompt directly."""
    file = DataFile(path, encoding)
    skips = Skips(file.name, file.unit)
    entries, _ = table_entries(file, Columns(NAMES, columns, keeps_spaces=True), delimiter, skips)
    return Spool(entry.cells for entry in skips.complete(entries, NAMES))
