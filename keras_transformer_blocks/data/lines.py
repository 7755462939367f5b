"""Bytes to lines of text: compression, encoding and line ends."""

import codecs
import gzip
import os
import re
import zlib
from pathlib import Path

_GZIP_MARK, _ZIP_MARK = b"\x1f\x8b", b"PK\x03\x04"
_BYTE_ORDER_MARKS = {  # UTF-32 first, because its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """Read a whole file, plain or gzipped, with every line end as `\\n`.

    Args:
        encoding: By default UTF-8, or what a byte-order mark says.

    Example:
        >>> _ = Path("play.txt").write_bytes(b"To be,\\r\\nor not")
        >>> ktb.data.read_text("play.txt")
        'To be,\\nor not'
    """
    text = _text_of(Path(path).read_bytes(), str(path), encoding)
    if not text.strip():
        raise ValueError(f"There is no text in {path}.")
    return text


def read_lines(path: str | os.PathLike[str], encoding: str | None = None) -> list[str]:
    return decode_lines(Path(path).read_bytes(), str(path), encoding)


def decode_lines(content: bytes, name: str, encoding: str | None = None) -> list[str]:
    """The lines of a file's `content`, without their ends. Errors call the file `name`."""
    # Not `splitlines`: it also breaks at U+2028, form feeds and more, which shifts an alignment.
    lines = _text_of(content, name, encoding).split("\n")
    return lines if lines[-1] else lines[:-1]


def _text_of(content: bytes, name: str, encoding: str | None) -> str:
    text = _decode(_decompress(content, name), name, encoding).removeprefix("\ufeff")
    return re.sub("\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def _decompress(content: bytes, name: str) -> bytes:
    if content.startswith(_ZIP_MARK):
        raise ValueError(f"{name} is a zip archive or a workbook. Unpack it, or save it as text.")
    if not content.startswith(_GZIP_MARK):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}.") from None


def _decode(content: bytes, name: str, encoding: str | None) -> str:
    marked = (codec for mark, codec in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    codec = next(marked, encoding or "utf-8")
    try:
        text = content.decode(codec)
    except LookupError:
        raise ValueError(f"There is no text encoding called {codec!r}.") from None
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(codec, "replace").count("\n") + 1
        raise ValueError(
            f"{name}, line {line}: the text is not {codec}. Save the file as UTF-8, or name its "
            "encoding, as in `--encoding cp1252`."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{name}, line {line}: there is a NUL character, so this is not {codec} text. If it "
            "is UTF-16, say so, as in `--encoding utf-16-le`."
        )
    return text
