"""Which columns of a table, or keys of a record, a caller wants."""

import dataclasses
import re
from collections.abc import Sequence

from keras_transformer_blocks.data.readers.languages import language_of, matching
from keras_transformer_blocks.errors import UsageError, invalid, mistake, spelled

Places = tuple[int, ...]
_OTHER_FORMS = {
    "source": r"(source|src)([_ ]?(text|sentence))?",
    "target": r"(target|tgt|trg)([_ ]?(text|sentence))?",
    "label": r"labels?",
    "words": r"words?|tokens?",
    "labels": r"(\w+_)?(tag|label)s?|ner|u?pos|bio|iob|entity",
}
_ROW_NUMBERS = {"id", "no", "nr"}  # also Indonesian, Norwegian and Ndebele


@dataclasses.dataclass(frozen=True)
class Columns:
    usual: tuple[str, ...]  # one name, or two
    named: Sequence[str] | None = None
    languages: Sequence[str] | None = None
    has_languages: bool = False  # whether a header of languages makes sense
    has_lists: bool = False  # whether a record's second field may be one
    pair: str | None = None  # the column of a second text
    keeps_spaces: bool = False  # around a record's texts

    def __post_init__(self) -> None:
        for argument, two in (("columns", self.named), ("languages", self.languages)):
            # No integers: some would count them from 0, and some from 1.
            are_names = not isinstance(two, str) and all(isinstance(n, str) for n in two or ())
            if two is not None and not (are_names and len(two) == len(set(two)) == len(self.usual)):
                raise invalid(argument, f"must be two different strings; got {two!r}.")
        if self.named is not None and self.languages is not None:
            raise invalid(
                "columns", f"takes the place of {spelled('languages')}. Give one of them."
            )

    @property
    def names(self) -> list[str]:
        return list(self.named or self.usual)

    @property
    def numbers(self) -> Places | None:
        """From 0, if the caller gave numbers from 1."""
        if len(self.usual) == 1 or not all(name.isdecimal() and int(name) for name in self.names):
            return None
        return tuple(int(name) - 1 for name in self.names)

    def find(self, header: Sequence[str], place: str) -> Places | None:
        """By the caller's languages or names, or else by the usual names."""
        cells = _plain(header)
        found = [matching(language, cells) for language in self.languages or ()]
        if not (found and all(found)):
            if self.named is None and not set(self.usual) <= set(cells):
                cells = self.as_usual(header)
            found = [[i for i, c in enumerate(cells) if c == name.lower()] for name in self.names]
        if not all(found):
            return None
        places = tuple(place for each in found for place in each)
        if not len(found) == len(places) == len({*places}):
            both = [header[index] for index in sorted({*places})]
            raise mistake(
                "columns",
                f"{place}: it is not clear which of {both} to read. Name two with `--columns A B`"
                f"{', or number them, as in `--columns 1 2`' * (len({*both}) < len(both))}.",
            )
        return places

    def pair_place(self, header: Sequence[str], place: str) -> Places:
        """That of any second text. Beside `text` and `label`, it is by default `text_pair`."""
        cells, is_labeled = _plain(header), self.named is None and "label" in self.usual
        name = self.pair or ("text_pair" if is_labeled and "text_pair" in cells else None)
        if name is None:
            return ()
        if name.lower() in _plain(self.names):
            raise invalid("pair_column", f"must be another column than {' and '.join(self.names)}.")
        if self.numbers and name.isdecimal() and int(name):
            return (int(name) - 1,)
        if name.lower() not in cells:
            raise invalid(
                "pair_column",
                f"is {name!r}, but {place} has {[cell[:30] for cell in header[:30]]}. Give names "
                f"to it and to {spelled('columns')}, or numbers to both.",
            )
        return (cells.index(name.lower()),)

    def has_usual(self, header: Sequence[str]) -> bool:
        return {*self.usual} <= {*self.as_usual(header)}

    def as_usual(self, header: Sequence[str]) -> list[str]:
        """With `source` for `src_text`, and the like."""
        forms = {name: _OTHER_FORMS.get(name, name) for name in self.usual}
        return [
            next((name for name, form in forms.items() if re.fullmatch(form, cell)), cell)
            for cell in _plain(header)
        ]

    def language_places(self, header: Sequence[str]) -> list[int]:
        """Where a header names languages; nowhere unless it names two different ones."""
        cells = _plain(header)
        places = [i for i, cell in enumerate(cells) if self.has_languages and language_of(cell)]
        if len(places) > 2 or sum(map(bool, cells)) > len(places):
            places = [index for index in places if cells[index] not in _ROW_NUMBERS]
        # `en-US` and `en-GB` are two, but `German` and `Deutsch` translate each other.
        different = {
            cells[i] if re.search("[-_]", cells[i]) else language_of(cells[i]) for i in places
        }
        return places if len(different) > 1 else []

    def not_found(self, place: str, header: Sequence[str], hint: str = "") -> UsageError:
        shown = [cell[:30] for cell in header[:30]]
        if len(self.usual) == 1:
            has_completions = {"prompt", "completion"} <= {*header}
            return mistake(
                "column",
                f"{place}: there is no column `{self.names[0]}` among {shown}. Name the one to "
                "read with `--column` (in Python, `read_documents(column=)`)"
                f"{', or give `--columns prompt completion`' * has_completions}. To read a text "
                "file as it is, name it .txt. A chat needs `messages`, each with `role` and "
                "`content`.",
            )
        first, second = self.languages or self.names
        if not hint and self.named is None and (places := self.language_places(header)):
            example = " ".join(header[index] for index in places[:2])
            lack = f"there is no pair of `{first}` and `{second}`. So " if self.languages else ""
            return mistake(
                "languages",
                f"{place}: {lack}name the source and the target language among {shown}, as in "
                f"`--languages {example}` (in Python, `languages=`).",
            )
        return mistake(
            "columns",
            f"{place}: there are no columns `{first}` and `{second}` among {shown}. Name the two "
            f"to read with `--columns A B` (in Python, `columns=`).{hint}",
        )


def _plain(header: Sequence[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in header]
