"""The units of a translation memory in XML, and their text."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lxml import etree

from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import UsageError

_FORMATTING = {"bpt", "ept", "it", "ut"}  # their content is markup, not text
_MARKUP = re.compile(r"\s*[<&]|.*\\|\s*$")  # a placeholder's content that stands for no text
_GAP = "\0"  # what such a placeholder leaves. XML cannot hold it.
_BETWEEN_WORDS = re.compile(r"(?<=[\w.,:;!?])\0+(?=\w)| \0+ ")  # mostly a line break
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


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


def inherited(element: Any, *names: str) -> str:
    """The value of such an attribute, on it or on the nearest element around it."""
    outward = (element, *element.iterancestors())
    return next((each.get(name) for each in outward for name in names if each.get(name)), "")


def text_of(segment: Any, collapse_if: str, shown: Mapping[str, str] = {}) -> str:
    """Without formatting codes and deleted words. Each run of white space that has the pattern
    `collapse_if` becomes one space. `shown` has the text of some placeholders, by id."""
    if segment is None:
        return ""
    pieces, walk = [], etree.iterwalk(segment, ("start", "end", "pi"))
    for event, each in walk:
        name = name_of(each)
        if event != "start":
            pieces.append("" if each is segment else each.tail or "")
        elif name in ("ph", "x"):
            text = shown.get(each.get("id")) or ("" if len(each) else each.text or "")
            pieces.append(_GAP if _MARKUP.match(text) else text)
            walk.skip_subtree()
        elif name in _FORMATTING or (name == "mrk" and _is_deletion(each)):
            walk.skip_subtree()
        else:
            pieces.append(each.text or "")
    text = "".join(pieces)
    if inherited(segment, _SPACE) != "preserve":
        text = re.sub(
            r"[ \t\n]+", lambda run: " " if re.search(collapse_if, run[0]) else run[0], text
        )
    return _BETWEEN_WORDS.sub(" ", text).replace(_GAP, "").strip()


def _is_deletion(mark: Any) -> bool:
    """A tracked one, as Trados and memoQ write it."""
    return mark.get("mtype", "").endswith("-deleted") or "del" in mark.attrib.values()
