"""Language codes and names, as headers, file names and TMX write them."""

import contextlib
import functools
import re

import babel

_TAG = re.compile(r"([a-z]{2,3})(-(?:[a-z]{2}|[a-z]{4}|\d{2,3}))*")
# Where two of these have one name for two languages, the later one wins.
_NAMED_IN = "zh ja ko ru uk ar fa he hi th el vi tr pl cs hu ro fi sv da nl pt it es fr de en"
_OTHER_NAMES = {"英文": "en", "汉语": "zh", "漢語": "zh", "简体中文": "zh", "繁體中文": "zh"}


def normalized(tag: str) -> str:
    return tag.strip().lower().replace("_", "-")


@functools.lru_cache(maxsize=1024)
def language_of(name: str) -> str | None:
    """`de` for `de`, `DE-AT`, `deu`, `German` or `Deutsch`; None without a two-letter code."""
    name = normalized(name)
    tag = _TAG.fullmatch(name)
    if tag and len(tag[1]) == 3:
        with contextlib.suppress(ValueError, babel.UnknownLocaleError):
            name = babel.Locale.parse(tag[1]).language
    elif tag:
        name = tag[1]
    return _codes().get(name)


@functools.cache
def _codes() -> dict[str, str]:
    codes = dict(_OTHER_NAMES)
    for locale in _NAMED_IN.split():
        for code, name in babel.Locale.parse(locale).languages.items():
            if len(code) == 2:
                codes.update({code: code, name.lower(): code})
    return codes


def matching(wanted: str, tags: list[str]) -> list[int]:
    """The places of `wanted` itself, or else of its variants: `en-GB` or `eng` for `en`."""
    wanted, tags = normalized(wanted), list(map(normalized, tags))
    if wanted in tags:
        return [place for place, tag in enumerate(tags) if tag == wanted]
    language = None if "-" in wanted else language_of(wanted)
    return [
        place
        for place, tag in enumerate(tags)
        if (tag.startswith(f"{wanted}-") and _TAG.fullmatch(tag))
        or (language and language_of(tag) == language)
    ]
