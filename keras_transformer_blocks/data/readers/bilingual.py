"""The direction of pairs from a file that has its own source and target language."""

from collections.abc import Iterable, Iterator, Sequence

from keras_transformer_blocks.data.readers.languages import matching, normalized
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import mistake

Tagged = tuple[Sequence[str], Entry]  # a language that the file does not name is ""


def directed(
    file: TextFile, units: Iterable[Tagged], languages: Sequence[str] | None, skips: Skips
) -> Iterator[Entry]:
    first = None
    for tags, entry in units:
        first = first or list(map(normalized, tags))
        if languages is None and list(map(normalized, tags)) != first:
            raise mistake(
                "languages",
                f"{file.at(entry.line)}: the languages change from {first} to {list(tags)}. Choose "
                "two with `--languages` (in Python, `languages=`).",
            )
        if languages is None or _fit(languages, tags):
            yield entry
        elif _fit(languages[::-1], tags):
            yield Entry(entry.line, entry.cells[::-1])
        else:
            skips.add(f"from `{tags[0] or '?'}` to `{tags[1] or '?'}`", entry.line)


def _fit(languages: Sequence[str], tags: Sequence[str]) -> bool:
    return all(not tag or matching(each, [tag]) for each, tag in zip(languages, tags, strict=True))
