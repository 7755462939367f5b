"""A file's text, line by line, as often as a reader needs it."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, Literal, overload

from keras_transformer_blocks.data.archives import Source
from keras_transformer_blocks.data.encoding import decoded, find_encoding
from keras_transformer_blocks.data.spool import SpooledText

LONGEST_LINE = 10_000_000  # characters
_BYTE_ORDER_MARK = "\ufeff"


class TextFile:
    """The whole file is checked first, so a bad byte near its end costs no other work."""

    def __init__(self, file: str | os.PathLike[str] | Source, encoding: str | None = None) -> None:
        self._source = (file if isinstance(file, Source) else Source.of_path(file)).only_file()
        self.name, self.ending = self._source.name, self._source.name_parts[-1]
        self._codec = find_encoding(self._source, encoding)
        feeds = lone_returns = 0
        for part in self.parts():
            feeds += part.count("\n")
            lone_returns += len(re.findall("\r(?![\r\n])", part))
        # A stray CR is text, and so are U+2028 and form feeds. A break there shifts an alignment.
        self._line_end = "\r" if lone_returns > feeds else "\n"

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def parts(self) -> Iterator[str]:
        parts = decoded(self._source, self._codec)
        yield next(parts).removeprefix(_BYTE_ORDER_MARK)
        yield from parts

    def text(self) -> Iterator[str]:
        """In parts, with every line end as LF."""
        line_end, returns = "\r*\n" if self._line_end == "\n" else "\r\n?", ""
        for part in self.parts():
            whole = returns + part
            body = whole.rstrip("\r")  # their LF may begin the next part
            returns = whole[len(body) :]
            yield re.sub(line_end, "\n", body)
        yield re.sub(line_end, "\n", returns)

    def lines(self) -> Iterator[str]:
        """Without their ends. Files that were joined have a byte-order mark in mid-file."""
        rest, count = "", 0
        for part in self.parts():
            *whole, rest = (rest + part).split(self._line_end)
            if max(map(len, [*whole[:1], rest])) > LONGEST_LINE:
                raise ValueError(
                    f"{self.at(count + 1)}: it has more than {LONGEST_LINE:,} characters. Put "
                    "each example on a line of its own."
                )
            count += len(whole)
            yield from map(_bare, whole)
        if _bare(rest):
            yield _bare(rest)

    def first_lines(self, count: int) -> list[str]:
        """Those that are not blank."""
        return list(itertools.islice(filter(str.strip, self.lines()), count))


def _bare(line: str) -> str:
    return line.lstrip(f"\n{_BYTE_ORDER_MARK}").rstrip("\r\n")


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
    """Read a whole file to one string, plain, gzipped or zipped, with every line end as `\\n`.

    Args:
        encoding: By default UTF-8, UTF-16 or Windows-1252, as the bytes show.
        stream: Keep the text in a temporary file. A task takes the result in place of the string.

    Example:
        >>> _ = Path("play.txt").write_bytes(b"To be,\\r\\nor not")
        >>> ktb.data.read_text("play.txt")
        'To be,\\nor not'
    """
    file = TextFile(path, encoding)
    if not any(part.strip() for part in file.parts()):
        raise ValueError(f"There is no text in {file.name}.")
    return SpooledText(file.text()) if stream else "".join(file.text())
