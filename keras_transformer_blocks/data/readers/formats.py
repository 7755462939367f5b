"""Which format a file has, and its rows or its records."""

import functools
import os
import re
from collections.abc import Callable, Iterator

from keras_transformer_blocks.data.readers import json_file
from keras_transformer_blocks.data.readers.cells import Row, read_rows
from keras_transformer_blocks.data.readers.json_file import Records
from keras_transformer_blocks.data.readers.parquet import parquet_records
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.data.readers.workbook import sheet_rows
from keras_transformer_blocks.errors import UsageError, invalid

_BY_BEGINNING = {
    "XLIFF": r"(?s)\s*(<[?!].*?)?<(\w+:)?xliff\b",
    "TMX": r"\s*<(\?xml|tmx|!DOCTYPE\s+tmx)\b",
    "PO": r'(\s*\n)?(#.*\n\s*)*msg(id|ctxt) +"',
}
BY_ENDING = {"tmx": "TMX", "xlf": "XLIFF", "xliff": "XLIFF", "po": "PO", "pot": "PO"}
_UNITS = {"Parquet": "record", "JSON": "record", "JSON rows": "row", "a workbook": "row"}


class DataFile:
    def __init__(self, file: str | os.PathLike[str] | Source, encoding: str | None) -> None:
        self._source = (file if isinstance(file, Source) else Source.of_path(file)).only_file()
        self._encoding, self.name = encoding, self._source.name
        self.format = self._find_format()
        self.has_records = self.format in ("Parquet", "JSON", "JSON Lines")
        self.unit = _UNITS.get(self.format, "line")

    def _find_format(self) -> str:
        if self._source.starts_with(rb"PAR1\x15"):
            return "Parquet"
        if self._source.is_workbook:
            return "a workbook"
        head, ending = next(self.text.text()), self.text.ending
        for name, pattern in _BY_BEGINNING.items():
            if re.match(pattern, head[:50_000].replace("\r", "\n")):
                return name
        return BY_ENDING.get(ending) or json_file.format_of(head, ending) or "text"

    @functools.cached_property
    def text(self) -> TextFile:
        return TextFile(self._source, self._encoding)

    def at(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def rows(self, delimiter: str | None, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
        """Those that are not empty, without spaces around their cells."""
        if self.format == "text":
            return read_rows(self.text, delimiter, is_header)
        if self.format not in ("a workbook", "JSON rows"):
            raise UsageError(f"{self.name} is XML or PO, which holds pairs to translate or embed.")
        self._refuse_delimiter(delimiter)
        return json_file.rows(self.text) if self.format == "JSON rows" else sheet_rows(self._source)

    def records(self, delimiter: str | None = None) -> Records:
        self._refuse_delimiter(delimiter)
        if self.format == "Parquet":
            return parquet_records(self._source)
        return (json_file.array_records if self.format == "JSON" else json_file.lines)(self.text)

    def _refuse_delimiter(self, delimiter: str | None) -> None:
        if delimiter is not None:
            raise invalid("delimiter", f"is not for {self.format}, as {self.name} is.")
