"""A file's text, line by line, as often as a reader needs it."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import UsageError, mistake, warn

LONGEST_LINE = 10_000_000  # characters
_EXAMINED = 1 << 20  # bytes, by chardet
_BYTE_ORDER_MARK = "\ufeff"
_PO_CHARSET = re.compile(
    rb'(?:\s|#[^\r\n]*[\r\n])*msgid ""\s*msgstr (?:"[^\r\n]*[\r\n]+)*?"[^\r\n]*charset=([\w-]+)'
)


class TextFile:
    """The whole file is checked first, so a bad byte near its end costs no other work."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self._source, self.name, self.ending = source, source.name, source.name_parts[-1]
        self.codec = _encoding_of(source) if encoding is None else encoding
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(self.codec).name)  # base64 is a codec too
        except LookupError:
            raise mistake(
                "encoding", f"{self.name}: there is no text encoding called {self.codec!r}."
            ) from None
        feeds = lone_returns = 0
        for part in self.parts():
            feeds += part.count("\n")
            lone_returns += len(re.findall("\r(?![\r\n])", part))
        # A stray CR is text, and so are U+2028 and form feeds. A break there shifts an alignment.
        self._line_end = "\r" if lone_returns > feeds else "\n"

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def parts(self) -> Iterator[str]:
        """Of about a megabyte each, with the line ends as they are."""
        decoder, line, mark = codecs.getincrementaldecoder(self.codec)(), 1, _BYTE_ORDER_MARK
        for block in itertools.chain(self._source.blocks(), [b""]):
            try:
                text, nul, _ = decoder.decode(block, final=not block).partition("\0")
            except UnicodeError as error:
                before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
                raise self._misfit(
                    line + before.decode(self.codec, "replace").count("\n")
                ) from None
            line += text.count("\n")
            if nul:
                raise self._misfit(line, "there is a NUL character, so ")
            yield text.removeprefix(mark)
            mark = "" if text else mark

    def _misfit(self, line: int, cause: str = "") -> UsageError:
        return mistake(
            "encoding",
            f"{self.at(line)}: {cause}the text is not {self.codec}. Mend the line or, if the whole "
            "file has another encoding, name that with `--encoding`: for example utf-16-le, cp1251 "
            "or gbk.",
        )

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


def _encoding_of(source: Source) -> str:
    """The one that a catalog or an XML file declares, or else chardet's guess."""
    import chardet  # here, so that training on lists needs none

    with source.open() as stream:
        head = stream.read(_EXAMINED + 1)
    if (declared := _PO_CHARSET.match(head)) and declared[1] != b"CHARSET":  # as in a template
        return declared[1].decode()
    # chardet reads XML's declaration. Elsewhere a rare encoding would win on a few accents.
    is_xml = head.startswith(b"<?xml")
    era = chardet.EncodingEra.ALL if is_xml else chardet.EncodingEra.MODERN_WEB
    codec = chardet.detect(head, encoding_era=era, max_bytes=_EXAMINED)["encoding"] or "ascii"
    if (is_xml and codec != "ascii") or codec.lower().startswith(("utf", "iso-2022", "iso2022")):
        return codec
    # A damaged line of UTF-8 is to be refused, since another encoding would spoil all the others.
    letters = re.sub("[\0-\x7f]", "", head.decode(errors="replace"))
    if 2 * letters.count("\ufffd") < max(len(letters), 1):
        return "utf-8"
    words = (
        word[:30]
        for word in re.split(r"[\s,;]", head.decode(codec, "ignore"))
        if not word.isascii()
    )
    warn(
        f"{source.name} is not valid UTF-8, and is read as {codec}. If "
        f"{' '.join(itertools.islice(words, 5))!r} is misspelled, name the right encoding "
        "with `--encoding`."
    )
    return codec
