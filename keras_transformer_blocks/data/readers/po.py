"""The translated messages of a gettext catalog."""

import email
import gettext
import re
from collections.abc import Iterator, Sequence
from typing import Any

from babel.messages import Catalog, Message
from babel.messages.pofile import PoFileError, PoFileParser

from keras_transformer_blocks.data.readers.bilingual import Tagged, directed
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError

_MOST_LINES = 10_000  # of one message
_BYTE = re.compile(
    r"\\\\|\\([0-3]?[0-7]{1,2})|\\x([0-9A-Fa-f]{2})"
)  # Babel knows the other escapes


class _Catalog(Catalog):
    """Babel's own would drop a repeated message, and stumble over an odd date in the header."""

    num_plurals, language = 10, ""  # the first at most

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Message] = []

    def __setitem__(self, key: Any, message: Message) -> None:
        if key:
            self.found.append(message)
            return
        header = email.message_from_string(str(message.string))
        self.language = header.get("Language", "").partition("@")[0]
        if "INTEGER" not in header.get("Plural-Forms", "INTEGER"):
            self.mime_headers = [("Plural-Forms", header["Plural-Forms"])]
        elif re.fullmatch(r"[a-z]{2,3}([_-]\w+)?", self.language):  # whose own rule then holds
            self.locale = self.language.replace("-", "_")


def po_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    return directed(file, _messages(file, skips), languages, skips)


def _messages(file: TextFile, skips: Skips) -> Iterator[Tagged]:
    """The singular gets the form for the number 1, and the plural each of the others."""
    catalog = _Catalog()
    try:
        PoFileParser(catalog, abort_invalid=True).parse(_lines(file))
        for_one, for_two = map(gettext.c2py(catalog.plural_expr), (1, 2))
        tags = "", catalog.language
        for each in catalog.found:
            pairs: Any = [(each.id, each.string)]
            if each.pluralizable:
                forms: Any = each.string
                others = [text for form, text in enumerate(forms) if form != for_one and text]
                pairs = [
                    (each.id[0], forms[for_one]),
                    *((each.id[1], text) for text in others or [forms[for_two]]),
                ]
            if each.fuzzy:
                skips.add("that are fuzzy", each.lineno or 1)
                continue
            for pair in pairs:
                texts = (_with_bytes_decoded(text, file.codec).strip() for text in pair)
                yield tags, Entry(each.lineno or 1, tuple(texts))
    except UsageError:
        raise
    except PoFileError as error:
        raise UsageError(f"{file.at(error.lineno + 1)}: this is not PO.") from None
    except (ValueError, LookupError, ArithmeticError) as error:
        raise UsageError(f"{file.name} has a bad header, plural form or escape: {error}.") from None
    for each in catalog.obsolete.values():
        skips.add("that are obsolete", each.lineno or 1)


def _lines(file: TextFile) -> Iterator[str]:
    """Babel would cut a string that lacks its closing mark. An escaped byte stays one, for now."""
    start = 0
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        start = number if line.lstrip("#~ ").startswith("msg") else start
        if number - start > _MOST_LINES:
            raise UsageError(f"{file.at(number)}: a message may have {_MOST_LINES:,} lines.")
        if line and line[0] != "#" and not (line.count('"') > 1 and line.endswith('"')):
            raise UsageError(
                f"{file.at(number)}: in PO, this line needs a string in quotation marks."
            )
        is_comment = line.startswith("#") and not line.startswith(("#,", "#~ "))
        yield "" if is_comment else _BYTE.sub(_as_byte, line)


def _as_byte(escape: re.Match[str]) -> str:
    octal, hexadecimal = escape.groups()
    if not (octal or hexadecimal):
        return escape[0]
    byte = bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
    return byte.decode("ascii", "surrogateescape").replace("\\", "\\\\")


def _with_bytes_decoded(text: str, charset: str) -> str:
    return re.sub(
        "[\udc80-\udcff].*",
        lambda rest: rest[0].encode(charset, "surrogateescape").decode(charset),
        text,
    )
