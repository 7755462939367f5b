"""Tagged sentences from a CoNLL file."""

import os
import re
from collections.abc import Sequence

from keras_transformer_blocks.data.columns import Columns
from keras_transformer_blocks.data.json_lines import is_json_lines
from keras_transformer_blocks.data.text_file import TextFile

Sentence = tuple[list[str], list[str]]
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's numbers for a contraction and an elided word
_CONLL_U_COLUMNS = 10
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(ner_?)?(tag|label|ner|pos)s?", re.IGNORECASE)


def read_conll(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
) -> list[Sentence]:
    """Read `(words, labels)` for each sentence, plain, gzipped or zipped.

    Each line has a word and its label. Columns are divided by tabs or, in a file without any, by
    spaces. A blank line ends a sentence.

    Args:
        columns: The numbers of the two, from 1, as in `("2", "4")`. By default the first and last.
        encoding: As in `read_pairs`.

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
    lines = [line.strip(" \t") for line in file.lines()]
    separator = "\t" if any("\t" in line for line in lines if line[:2] != "# ") else " "
    rows: list[dict[int, list[str]]] = [{}]  # each sentence's, by line number
    for number, line in enumerate(lines, 1):
        if (
            not line.strip()
            or line.startswith("-DOCSTART-")
            or (number == 1 and _HEADER.fullmatch(line))
        ):
            rows.append({})
        elif not (line.startswith("#") if word else _is_comment(line, separator)):
            cells = [cell.strip(" ") for cell in line.split(separator) if cell.strip(" ")]
            if len(cells) != _CONLL_U_COLUMNS or not _NOT_A_WORD.fullmatch(cells[0]):
                rows[-1][number] = cells
    rows = list(filter(None, rows))
    if not rows:
        raise ValueError(f"There is no text in {file.name}.")
    _check_widths(file, rows, least=max(places or (0, 1)) + 1)
    if places is None:
        _check_words_come_first(file, rows)
    return [
        ([cells[word] for cells in each.values()], [cells[label] for cells in each.values()])
        for each in rows
    ]


def _is_comment(line: str, separator: str) -> bool:
    """`#` is also a word, so only a line that cannot be one counts."""
    has_no_label = separator == "\t" and "\t" not in line
    return line.startswith("# ") and (" = " in line or line.startswith("# id ") or has_no_label)


def _check_widths(file: TextFile, rows: list[dict[int, list[str]]], least: int) -> None:
    width = len(next(iter(rows[0].values())))
    for number, cells in (row for each in rows for row in each.items()):
        if len(cells) < least:
            raise ValueError(
                f"{file.at(number)}: expected a word and its label, in {least} columns or more; "
                f"got {[cell[:30] for cell in cells]}."
            )
        if len(cells) != width:
            raise ValueError(
                f"{file.at(number)}: there are {len(cells)} columns, but the first word has "
                f"{width}. A CoNLL file has one word a line, then its label."
            )


def _check_words_come_first(file: TextFile, rows: list[dict[int, list[str]]]) -> None:
    firsts = [cells[0] for each in rows for cells in each.values()]
    number, cells = next(iter(rows[0].items()))
    if len(cells) > 2 and all(map(str.isdecimal, firsts)):
        raise ValueError(
            f"{file.at(number)}: the first column numbers the words. Give the columns of the word "
            "and its label, as `--columns 2 4` does for CoNLL-U's parts of speech."
        )
    if sum(first.count(" ") for first in firsts) > len(firsts):
        raise ValueError(
            f"{file.name} has whole texts in its first column. CoNLL has one word a line."
        )
