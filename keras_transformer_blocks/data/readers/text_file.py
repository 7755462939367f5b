"""A file's text, line by line, as often as a reader needs it."""

import itertools
import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers.encoding import decoded, find_encoding
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import UsageError

LONGEST_LINE = 10_000_000  # characters
_BYTE_ORDER_MARK = "\ufeff"


class TextFile:
    """The whole file is checked first, so a bad byte near its end costs no other work."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self._source, self.name, self.ending = source, source.name, source.name_parts[-1]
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
        yield next(filter(None, parts), "").removeprefix(_BYTE_ORDER_MARK)
        yield from parts

    def text(self) -> Iterator[str]:
        """In parts, with every line end as LF."""
        line_end, returns = "(?<!\r)\r+\n" if self._line_end == "\n" else "\r\n?", 0
        for part in self.parts():
            if body := part.rstrip("\r"):  # their LF may begin a later part
                yield re.sub(line_end, "\n", "\r" * returns + body)
            returns = len(part) - len(body) + (0 if body else returns)
        yield re.sub(line_end, "\n", "\r" * returns)

    def lines(self) -> Iterator[str]:
        """Without their ends. Files that were joined have a byte-order mark in mid-file."""
        rest, count = "", 0
        for part in self.parts():
            *whole, rest = (rest + part).split(self._line_end)
            if max(map(len, [*whole[:1], rest])) > LONGEST_LINE:
                raise UsageError(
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
