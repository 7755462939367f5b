"""Tagged sentences from a CoNLL file."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from keras_transformer_blocks.data.columns import Columns
from keras_transformer_blocks.data.json_lines import is_json_lines
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.data.text_file import TextFile

Sentence = tuple[list[str], list[str]]
_Rows = dict[int, list[str]]  # the cells of a sentence's words, by line number
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's numbers for a contraction and an elided word
_CONLL_U_COLUMNS = 10
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(ner_?)?(tag|label|ner|pos)s?", re.IGNORECASE)


@overload
def read_conll(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = ...,
    encoding: str | None = ...,
    stream: Literal[False] = ...,
) -> list[Sentence]: ...
@overload
def read_conll(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = ...,
    encoding: str | None = ...,
    stream: bool,
) -> list[Sentence] | Spool[Sentence]: ...
def read_conll(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    stream: bool = False,
) -> Any:
    """Read a list with `(words, labels)` for each sentence, plain, gzipped or zipped.

    Each line has a word and its label. Columns are divided by tabs or, in a file without any, by
    spaces. A blank line ends a sentence.

    Args:
        columns: The numbers of the two, from 1, as in `("2", "4")`. By default the first and last.
        encoding, stream: As in `read_pairs`.

    Example:
        >>> _ = Path("tags.conll").write_text("Ada B-person\\nwrites O\\n")
        >>> ktb.data.read_conll("tags.conll")
        [(['Ada', 'writes'], ['B-person', 'O'])]
    """
    places = Columns(("word", "label"), columns).numbers
    if columns is not None and places is None:
        raise ValueError(f"CoNLL's `columns` are numbers from 1; got {columns!r}.")
    file = TextFile(path, encoding)
    if is_json_lines(file):
        raise ValueError(f"{file.name} is JSON. Write it as CoNLL: a word and its label a line.")
    word, label = places or (0, -1)
    sentences = _of_one_width(file, _sentences(file, word), least=max(places or (0, 1)) + 1)
    if places is None:
        sentences = _if_words_come_first(file, sentences)
    examples = (
        ([cells[word] for cells in rows.values()], [cells[label] for cells in rows.values()])
        for rows in sentences
    )
    return collected(examples, stream)


def _sentences(file: TextFile, word: int) -> Iterator[_Rows]:
    def lines() -> Iterator[str]:
        return (line.strip(" \t") for line in file.lines())

    separator = "\t" if any("\t" in line for line in lines() if line[:2] != "# ") else " "
    rows: _Rows = {}
    for number, line in enumerate(itertools.chain(lines(), [""]), 1):
        is_header = number == 1 and _HEADER.fullmatch(line)
        if not line.strip() or line.startswith("-DOCSTART-") or is_header:
            if rows:
                yield rows
            rows = {}
        elif not (line.startswith("#") if word else _is_comment(line, separator)):
            cells = [cell.strip(" ") for cell in line.split(separator) if cell.strip(" ")]
            if len(cells) != _CONLL_U_COLUMNS or not _NOT_A_WORD.fullmatch(cells[0]):
                rows[number] = cells


def _is_comment(line: str, separator: str) -> bool:
    """`#` is also a word, so only a line that cannot be one counts."""
    has_no_label = separator == "\t" and "\t" not in line
    return line.startswith("# ") and (" = " in line or line.startswith("# id ") or has_no_label)


def _of_one_width(file: TextFile, sentences: Iterable[_Rows], least: int) -> Iterator[_Rows]:
    width = 0
    for rows in sentences:
        for number, cells in rows.items():
            width = width or len(cells)
            if len(cells) < least:
                raise ValueError(
                    f"{file.at(number)}: expected a word and its label, in {least} columns or "
                    f"more; got {[cell[:30] for cell in cells]}."
                )
            if len(cells) != width:
                raise ValueError(
                    f"{file.at(number)}: there are {len(cells)} columns, but the first word has "
                    f"{width}. A CoNLL file has one word a line, then its label."
                )
        yield rows
    if not width:
        raise ValueError(f"There is no text in {file.name}.")


def _if_words_come_first(file: TextFile, sentences: Iterable[_Rows]) -> Iterator[_Rows]:
    words = numbers = spaces = first_line = 0
    for rows in sentences:
        first_line = first_line or min(rows)
        words += len(rows)
        numbers += sum(len(cells) > 2 and cells[0].isdecimal() for cells in rows.values())
        spaces += sum(cells[0].count(" ") for cells in rows.values())
        yield rows
    if numbers == words:
        raise ValueError(
            f"{file.at(first_line)}: the first column numbers the words. Give the columns of the "
            "word and its label, as `--columns 2 4` does for CoNLL-U's parts of speech."
        )
    if spaces > words:
        raise ValueError(
            f"{file.name} has whole texts in its first column. CoNLL has one word a line."
        )
