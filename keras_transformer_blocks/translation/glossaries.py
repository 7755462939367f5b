"""The option `glossary`, in each of its forms, as one dict."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from keras_transformer_blocks.data.readers.pairs import pair_entries
from keras_transformer_blocks.errors import invalid, warn
from keras_transformer_blocks.text.strings import as_valid_text


def _read(path: Path, encoding: str | None) -> Any:
    if path.suffix.lower() == ".json":
        with contextlib.suppress(OSError, ValueError):  # the reader of pairs names the cause
            found = json.loads(path.read_bytes())
            if isinstance(found, dict) and all(isinstance(each, str) for each in found.values()):
                return found
    return [entry.cells for entry in pair_entries([path], encoding=encoding)[0]]


def terms_in(glossary: Any, encoding: str | None = None) -> dict[str, str]:
    """From a dict, pairs or a file. Of a term that has several translations, the first counts."""
    if isinstance(glossary, str | os.PathLike):
        glossary = _read(Path(glossary), encoding)
    if not isinstance(glossary, Iterable):
        raise invalid("glossary", f"must be a dict, a list of pairs or a file; got {glossary!r}.")
    terms: dict[str, str] = {}
    ambiguous = []
    for entry in glossary.items() if isinstance(glossary, Mapping) else glossary:
        is_pair = isinstance(entry, tuple | list) and len(entry) == 2
        if not (is_pair and all(isinstance(each, str) and each.strip() for each in entry)):
            raise invalid(
                "glossary", f"needs a text for a term and its translation; got {entry!r}."
            )
        term, translation = (" ".join(as_valid_text(each).split()) for each in entry)
        if terms.setdefault(term, translation) != translation:
            ambiguous.append(term)
    if ambiguous:
        warn(
            f"The glossary has several translations for {len(set(ambiguous)):,} of its terms, such "
            f"as {ambiguous[0]!r}. The first of each is used."
        )
    return terms
