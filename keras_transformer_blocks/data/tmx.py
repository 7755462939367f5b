"""Two languages of a translation memory in TMX."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from keras_transformer_blocks.data.languages import matching, normalized
from keras_transformer_blocks.data.skips import Entry, Skips
from keras_transformer_blocks.data.text_file import TextFile

_FORMATTING_CODES = {"bpt", "ept", "it", "ph", "ut"}  # their content is markup, not text
_PLACEHOLDER = "\0"  # which XML cannot hold
_BETWEEN_WORDS = re.compile(r"(?<=[\w.,:;!?])\0+(?=\w)")  # mostly a line break


class _Unit(NamedTuple):
    line: int
    tags: list[str]
    texts: list[str]


def is_tmx(file: TextFile) -> bool:
    start = re.match(r"\s*<(\?xml|tmx|!DOCTYPE\s+tmx)\b", next(file.parts()))
    return file.ending == "tmx" or start is not None


def tmx_entries(file: TextFile, languages: Sequence[str] | None, skips: Skips) -> Iterator[Entry]:
    """A unit with several variants in a language gives a pair for each."""
    languages = languages or _only_languages(file)
    parser, found_any = _Parser(file), False
    for unit in parser.units():
        sides = [_texts_in(language, unit, file) for language in languages]
        if not all(sides):
            skips.add(f"without `{languages[sides.index([])]}`", unit.line)
        for source, target in itertools.product(*sides):
            found_any = True
            yield Entry(unit.line, (source, target))
    if parser.tags and not found_any:
        raise ValueError(
            f"{file.name} has no unit with both `{languages[0]}` and `{languages[1]}`. Give "
            f"`--languages` two of {list(parser.tags)}."
        )


def _texts_in(language: str, unit: _Unit, file: TextFile) -> list[str]:
    places = matching(language, unit.tags)
    if len(variants := sorted({unit.tags[place] for place in places})) > 1:
        raise ValueError(
            f"{file.at(unit.line)}: `{language}` could be any of {variants}. Give `--languages` "
            "one of them."
        )
    return [unit.texts[place] for place in places]


def _only_languages(file: TextFile) -> list[str]:
    parser = _Parser(file)
    if not sum(1 for _ in parser.units()):
        raise ValueError(f"There is no text in {file.name}.")
    tags = list(parser.tags)
    sources = matching(parser.source_language, tags)
    sources = sources or matching(parser.source_language.split("-")[0], tags)
    if len(tags) != 2 or len(sources) != 1:
        raise ValueError(
            f"{file.at(max(parser.tags.values(), default=1))}: name the source and the target "
            f"language among {tags}, as in `--languages {' '.join(tags[:2])}` (in Python, "
            "`languages=`)."
        )
    return [tags[sources[0]], tags[1 - sources[0]]]


class _Parser:
    """Expat itself, because ElementTree would expand entities and knows no line numbers."""

    def __init__(self, file: TextFile) -> None:
        self.source_language = ""
        self.tags: dict[str, int] = {}  # each with the first line that has it
        self._file = file
        self._open: list[str] = []
        self._finished: list[_Unit] = []
        self._unit, self._tag = _Unit(0, [], []), ""
        self._pieces: list[str] = []
        self._expat = expat.ParserCreate()
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text
        self._expat.EntityDeclHandler = self._expat.SkippedEntityHandler = self._refuse_entity

    def units(self) -> Iterator[_Unit]:
        for part in itertools.chain(self._file.parts(), [None]):
            try:
                self._expat.Parse(part or "", part is None)
            except expat.ExpatError as error:
                raise ValueError(
                    f"{self._file.at(error.lineno)}: this is not valid XML "
                    f"({expat.ErrorString(error.code)}). Mend it, or export the memory again."
                ) from None
            yield from self._finished
            self._finished.clear()

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if not self._open and name != "tmx":
            self._refuse(f"this is XML of the kind `{name}`. Of XML, only TMX is read.")
        self._open.append(name)
        if name == "header":
            self.source_language = normalized(attributes.get("srclang", ""))
        elif name == "tu":
            self._unit = _Unit(self._expat.CurrentLineNumber, [], [])
        elif name == "tuv":
            self._tag = normalized(attributes.get("xml:lang") or attributes.get("lang", ""))
            if not self._tag:
                self._refuse("a `tuv` has no `xml:lang`.")
            self.tags.setdefault(self._tag, self._expat.CurrentLineNumber)
            self._pieces = []
        elif name == "ph":
            self._pieces.append(_PLACEHOLDER)

    def _text(self, text: str) -> None:
        if "seg" in self._open and _FORMATTING_CODES.isdisjoint(self._open):
            self._pieces.append(text)

    def _end(self, name: str) -> None:
        self._open.pop()
        if name == "tuv":
            self._unit.tags.append(self._tag)
            text = _BETWEEN_WORDS.sub(" ", "".join(self._pieces))
            self._unit.texts.append(text.replace(_PLACEHOLDER, "").strip())
        elif name == "tu":
            self._finished.append(self._unit)

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        self._refuse(f"the XML entity `&{name};` is not expanded. Write its text in its place.")

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"{self._file.at(self._expat.CurrentLineNumber)}: {cause}")
