"""Two languages of a translation memory in TMX."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_transformer_blocks.data.readers.languages import matching, normalized
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.data.readers.xml_file import elements, text_of
from keras_transformer_blocks.errors import UsageError, mistake

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# In TMX, a line break in a segment is text, unless it is indented as deep as a segment is nested.
_INDENTATION = r"\n[ \t]{4}"
_MOST_PAIRS = 100  # of one unit


class _Unit(NamedTuple):
    line: int
    tags: list[str]
    texts: list[str]


def tmx_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    """A unit with several variants in a language gives a pair for each."""
    languages, found_any = languages or _only_languages(file), False
    for unit in _units(file):
        sources, targets = sides = [_texts_in(language, unit, file) for language in languages]
        if not all(sides):
            skips.add(f"without `{languages[sides.index([])]}`", unit.line)
        if len(sources) * len(targets) > _MOST_PAIRS:
            raise UsageError(
                f"{file.at(unit.line)}: the variants of one unit may make {_MOST_PAIRS} pairs, and "
                f"these make {len(sources) * len(targets):,}. Give each pair a unit of its own."
            )
        for pair in itertools.product(sources, targets):
            found_any = True
            yield Entry(unit.line, pair)
    if not found_any and (tags := _tags(file)):
        raise mistake(
            "languages",
            f"{file.name} has no unit with both `{languages[0]}` and `{languages[1]}`. Give "
            f"`--languages` two of {list(tags)[:30]}.",
        )


def _units(file: TextFile) -> Iterator[_Unit]:
    for unit in elements(file, "tmx", ["tu"]):
        variants = unit.findall("{*}tuv")
        tags = [normalized(each.get(_XML_LANG) or each.get("lang", "")) for each in variants]
        if not all(tags):
            raise UsageError(f"{file.at(unit.sourceline)}: a `tuv` has no `xml:lang`.")
        yield _Unit(
            unit.sourceline, tags, [text_of(each.find("{*}seg"), _INDENTATION) for each in variants]
        )


def _tags(file: TextFile) -> dict[str, int]:
    """Each with the first line that has it."""
    lines: dict[str, int] = {}
    for unit in _units(file):
        lines.update({tag: unit.line for tag in unit.tags if tag not in lines})
    return lines


def _texts_in(language: str, unit: _Unit, file: TextFile) -> list[str]:
    places = matching(language, unit.tags)
    if len(variants := sorted({unit.tags[place] for place in places})) > 1:
        raise mistake(
            "languages",
            f"{file.at(unit.line)}: `{language}` could be any of {variants}. Give `--languages` "
            "one of them.",
        )
    return [unit.texts[place] for place in places]


def _only_languages(file: TextFile) -> list[str]:
    if not (tags := list(lines := _tags(file))):
        raise UsageError(f"There is no text in {file.name}.")
    source = normalized(next(elements(file, "tmx", ["header", "tu"])).get("srclang", ""))
    sources = matching(source, tags) or matching(source.split("-")[0], tags)
    if len(tags) != 2 or len(sources) != 1:
        raise mistake(
            "languages",
            f"{file.at(max(lines.values()))}: name the source and the target language among "
            f"{tags[:30]}, as in `--languages {' '.join(tags[:2])}` (in Python, `languages=`).",
        )
    return [tags[sources[0]], tags[1 - sources[0]]]
