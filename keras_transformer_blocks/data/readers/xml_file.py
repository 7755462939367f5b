"""The units of a translation memory in XML, and their text without formatting codes."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

from lxml import etree

from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError

_CODES = {"bpt", "ept", "it", "ph", "ut", "x"}  # their content is markup, not text
_PLACEHOLDER = "\0"  # which XML cannot hold
_BETWEEN_WORDS = re.compile(r"(?<=[\w.,:;!?])\0+(?=\w)")  # mostly a line break


def elements(file: TextFile, root: str, names: Collection[str]) -> Iterator[Any]:
    """Each element of these names, once it is whole. It is emptied afterwards."""
    parser = etree.XMLPullParser(
        ("start", "end"), encoding="utf-8", resolve_entities=False, remove_comments=True
    )
    is_first = True
    for part in itertools.chain(file.parts(), [None]):
        try:
            parser.close() if part is None else parser.feed(part.encode())
        except etree.XMLSyntaxError as error:
            raise UsageError(
                f"{file.at(error.lineno or 1)}: this is not valid XML, or is nested over 256 deep "
                f"({error.msg}). Mend it, or export it again."
            ) from None
        for event, element in parser.read_events():
            if is_first:
                _check_root(file, element, root)
                is_first = False
            if event == "end" and name_of(element) in names:
                _refuse_entities(file, element.sourceline, element.iter(etree.Entity))
                yield element
                element.clear()
                if (before := element.getprevious()) is not None:
                    element.getparent().remove(before)


def _check_root(file: TextFile, element: Any, root: str) -> None:
    if (kind := name_of(element)) != root:
        raise UsageError(
            f"{file.at(1)}: this is XML of the kind `{kind}`; only TMX or XLIFF is read."
        )
    declared = element.getroottree().docinfo.internalDTD
    _refuse_entities(file, 1, () if declared is None else declared.iterentities())


def _refuse_entities(file: TextFile, line: int, entities: Any) -> None:
    for each in entities:
        raise UsageError(
            f"{file.at(line)}: the XML entity `&{each.name};` is not expanded. Write it out."
        )


def name_of(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def text_of(segment: Any) -> str:
    text = "" if segment is None else "".join(_pieces(segment))
    return _BETWEEN_WORDS.sub(" ", text).replace(_PLACEHOLDER, "").strip()


def _pieces(element: Any) -> list[str]:
    pieces, walk = [], etree.iterwalk(element, ("start", "end", "pi"))
    for event, each in walk:
        if event != "start":
            pieces.append("" if each is element else each.tail or "")
        elif name_of(each) in _CODES:
            pieces.append(_PLACEHOLDER if name_of(each) in ("ph", "x") else "")
            walk.skip_subtree()
        else:
            pieces.append(each.text or "")
    return pieces
