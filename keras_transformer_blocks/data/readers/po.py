"""The translated messages of a gettext catalog."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.data.readers.bilingual import Tagged, directed
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.folders import naming_full_tmpdir

_MOST_LINES = 10_000  # of one string or comment; polib's time grows with their square


def po_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    return directed(file, _messages(_catalog(file), skips), languages, skips)


def _messages(catalog: Any, skips: Skips) -> Iterator[Tagged]:
    """The first plural form translates the singular, and each other one the plural."""
    tags = "", catalog.metadata.get("Language", "").partition("@")[0]
    for entry in catalog:
        if entry.obsolete or entry.fuzzy:
            skips.add("that are obsolete" if entry.obsolete else "that are fuzzy", entry.linenum)
            continue
        first, *others = [text for _, text in sorted(entry.msgstr_plural.items())] or [entry.msgstr]
        plurals = (others or [first]) if entry.msgid_plural else []
        for source, target in [(entry.msgid, first), *((entry.msgid_plural, t) for t in plurals)]:
            yield tags, Entry(entry.linenum, (source.strip(), target.strip()))


def _catalog(file: TextFile) -> Any:
    import polib  # here, so that training on lists needs none

    # From a string, polib would also end a line at U+2028, and would open one that names a file.
    with naming_full_tmpdir(), tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "catalog")).open("w", encoding="utf-8") as plain:
            plain.writelines(_checked_lines(file))
        try:
            return polib.pofile(str(path), encoding="utf-8")
        except OSError as error:
            line = re.search(r"line (\d+)", str(error))
            raise UsageError(f"{file.at(int(line[1]) if line else 1)}: this is not PO.") from None


def _checked_lines(file: TextFile) -> Iterator[str]:
    """polib would cut a string without its closing mark, and miss a last one before a comment."""
    start = 0
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        start = number if line.lstrip("#~ ").startswith("msg") else start
        if number - start > _MOST_LINES:
            raise UsageError(f"{file.at(number)}: a message may have {_MOST_LINES:,} lines.")
        if line and line[0] != "#" and not (line.count('"') > 1 and line.endswith('"')):
            raise UsageError(
                f"{file.at(number)}: in PO, this line needs a string in quotation marks."
            )
        is_comment = line.startswith("#") and not line.startswith(("#,", "#~"))
        yield "\n" if is_comment else f"{line}\n"
