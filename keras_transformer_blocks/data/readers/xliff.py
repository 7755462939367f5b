"""The translated segments of XLIFF 1.2 and 2."""

from collections.abc import Iterator, Sequence
from typing import Any

from keras_transformer_blocks.data.readers.bilingual import Tagged, directed
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.data.readers.xml_file import elements, text_of

_LANGUAGES = (("source-language", "srcLang"), ("target-language", "trgLang"))  # in 1.2, and in 2
_UNTRANSLATED = ("new", "needs-translation", "initial")


def xliff_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    return directed(file, _segments(file, skips), languages, skips)


def _segments(file: TextFile, skips: Skips) -> Iterator[Tagged]:
    for unit in elements(file, "xliff", ["trans-unit", "unit"]):
        outward = [unit, *unit.iterancestors()]

        def inherited(*names: str, outward: list = outward) -> str:
            return next((each.get(n) for each in outward for n in names if each.get(n)), "")

        tags = [inherited(*names) for names in _LANGUAGES]
        for segment in unit.findall("{*}segment") or [unit]:
            line, target = segment.sourceline, segment.find("{*}target")
            pairs = _marked(segment) or [(text_of(segment.find("{*}source")), text_of(target))]
            state = segment.get("state") or (None if target is None else target.get("state"))
            if inherited("translate") == "no":
                skips.add("that are not to be translated", line)
            elif state in _UNTRANSLATED and all(one == other for one, other in pairs):
                skips.add("that are not translated yet", line)
            else:
                yield from ((tags, Entry(line, pair)) for pair in pairs)


def _marked(unit: Any) -> list[tuple[str, str]]:
    """In 1.2, a unit of several segments marks each on both sides."""
    sources, targets = (
        {each.get("mid"): text_of(each) for each in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mid]")}
        for side in ("seg-source", "target")
    )
    return [(text, targets.get(key, "")) for key, text in sources.items() if targets]
