"""Which encoding a file has, and its text."""

import codecs
import io
import itertools
import re
import warnings
from collections.abc import Iterator

from keras_transformer_blocks.data.archives import Source

_BYTE_ORDER_MARKS = {  # UTF-32 first, because its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]*encoding=["']([\w-]+)""")
# UTF-8's accented letters and punctuation. In Windows-1252 they would be the likes of `Ã¼`.
_UTF8_SIGNS = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]|\xef\xbf\xbd")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_LONGEST_WESTERN_RUN = 3  # as in `süß“`. Cyrillic, Greek or Chinese has whole words of high bytes
_REMEDY = (
    "Mend the line or, if the whole file has another encoding, name that with `--encoding`: for "
    "example cp1251 for Cyrillic, shift_jis for Japanese or gbk for Chinese."
)


class _WrongEncodingError(ValueError):
    pass


def find_encoding(source: Source, named: str | None) -> str:
    """One name serves all files of a command, so it yields to a file that is clearly Unicode."""
    if named is not None:
        _check_exists(named)
    head = next(source.blocks(), b"")
    marked = (codec for mark, codec in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    if codec := next(marked, None) or _unmarked_utf16(head):
        return codec
    try:
        is_ascii = {text.isascii() for text in decoded(source, "utf-8")} == {True}
    except _WrongEncodingError:
        if named is not None:
            return named
        if declared := _XML_DECLARATION.match(head):
            return _check_exists(declared[1].decode(), f"{source.name}, line 1: ")
        if not _is_western(source):
            raise
        _warn_of_guess(source)
        return "cp1252"
    return named if named is not None and is_ascii else "utf-8"


def decoded(source: Source, codec: str) -> Iterator[str]:
    """The text in parts of about a megabyte, with its line ends as they are."""
    decoder, line = codecs.getincrementaldecoder(codec)(), 1
    for block in itertools.chain(source.blocks(), [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(codec, "replace").count("\n")
            raise _WrongEncodingError(
                f"{source.name}, line {line}: the text is not {codec}. {_REMEDY}"
            ) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise _WrongEncodingError(
                f"{source.name}, line {line}: there is a NUL character, so this is not {codec} "
                "text. If it is UTF-16, say so, as in `--encoding utf-16-le`."
            )
        line += text.count("\n")
        yield text


def _check_exists(codec: str, place: str = "") -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(codec).name)  # base64 is a codec too
    except LookupError:
        raise ValueError(f"{place}There is no text encoding called {codec!r}.") from None
    return codec


def _unmarked_utf16(head: bytes) -> str | None:
    """Latin text in UTF-16 has a zero in most of its pairs of bytes, on one side."""
    for side, codec in enumerate(("utf-16-be", "utf-16-le")):
        if head[side::2].count(0) > max(len(head) / 4, 10 * head[1 - side :: 2].count(0)):
            return codec
    return None


def _is_western(source: Source) -> bool:
    high = in_long_runs = 0
    for block in source.blocks():
        if _UTF8_SIGNS.search(block) or re.search(rb"[\x00\x81\x8d\x8f\x90\x9d]", block):
            return False
        runs = list(map(len, _HIGH_BYTES.findall(block)))
        high += sum(runs)
        in_long_runs += sum(run for run in runs if run > _LONGEST_WESTERN_RUN)
    return in_long_runs < high / 5


def _warn_of_guess(source: Source) -> None:
    """With some words to judge by, since other Latin code pages look the same as bytes."""
    parts = (re.split(r"[\s,;]", text) for text in decoded(source, "cp1252"))
    words = (word for part in parts for word in part if not word.isascii())
    shown = " ".join(word[:30] for word in itertools.islice(words, 5))
    warnings.warn(
        f"{source.name} is not UTF-8, and is read as Windows-1252. If {shown!r} is misspelled, "
        "name the right encoding with `--encoding`.",
        stacklevel=2,
    )
