"""The translated segments of XLIFF 1.2 and 2."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_transformer_blocks.data.readers.bilingual import Tagged, directed
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.data.readers.xml_file import elements, inherited, text_of

_LANGUAGES = (("source-language", "srcLang"), ("target-language", "trgLang"))  # in 1.2, and in 2
_UNFINISHED = re.compile(r"new|initial|needs-.*|Draft|Rejected.*")  # the last two are Trados's
_SUGGESTED = re.compile(
    r"fuzzy-match|.*-suggestion|leveraged-mt|rejected-.*"
)  # a state's qualifier


def xliff_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    return directed(file, _segments(file, skips), languages, skips)


def _segments(file: TextFile, skips: Skips) -> Iterator[Tagged]:
    for unit in elements(file, "xliff", ["trans-unit", "unit"]):
        tags, shown = [inherited(unit, *names) for names in _LANGUAGES], _placeholders(unit)
        for segment in unit.findall("{*}segment") or [unit]:
            for source, target, state in _sides(segment):
                if inherited(segment, "translate") == "no":
                    skips.add("that are not to be translated", segment.sourceline)
                elif _UNFINISHED.fullmatch(state) and unit.get("approved") != "yes":
                    skips.add("that are not translated yet", segment.sourceline)
                else:
                    pair = tuple(text_of(each, "\n", shown) for each in (source, target))
                    yield tags, Entry(segment.sourceline, pair)


def _sides(segment: Any) -> list[tuple[Any, Any, str]]:
    """Each source, its target and their state. In 1.2, a unit may mark several on both sides."""
    target = segment.find("{*}target")
    about = {} if target is None else target.attrib
    is_suggested = _SUGGESTED.fullmatch(about.get("state-qualifier", ""))
    state = segment.get("state") or about.get("state") or ("new" if is_suggested else "")
    sources, targets = (
        {each.get("mid"): each for each in segment.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if not (sources and targets):
        return [(segment.find("{*}source"), target, state)]
    states = {each.get("id"): each.get("conf") for each in segment.iterfind("{*}seg-defs/{*}seg")}
    return [(source, targets.get(key), states.get(key) or state) for key, source in sources.items()]


def _placeholders(unit: Any) -> dict[str, str]:
    """What each stands for, by its id. The source's win, and a target's often say nothing."""
    data = {each.get("id"): each.text for each in unit.iterfind("{*}originalData/{*}data")}
    return {
        each.get("id"): text
        for each in reversed(list(unit.iter("{*}x", "{*}ph")))
        for text in (*map(each.get, ("equiv", "disp", "equiv-text")), data.get(each.get("dataRef")))
        if text and each.get("id") and not list(each.iterancestors("{*}alt-trans"))
    }
