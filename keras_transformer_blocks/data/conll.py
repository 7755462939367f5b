"""Tagged sentences from a CoNLL file."""

import os

from keras_transformer_blocks.data.text_file import TextFile

Sentence = tuple[list[str], list[str]]
_CONLL_U_COLUMNS = 10


def read_conll(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Sentence]:
    """Read `(words, labels)` for each sentence, plain, gzipped or zipped.

    Each line has a word in its first column and its label in the last. Columns are divided by
    tabs or, in a file without any, by spaces. A blank line ends a sentence.

    Example:
        >>> _ = Path("tags.conll").write_text("Ada B-person\\nwrites O\\n")
        >>> ktb.data.read_conll("tags.conll")
        [(['Ada', 'writes'], ['B-person', 'O'])]
    """
    file = TextFile(path, encoding)
    lines = [line.strip(" \t") for line in file.lines()]
    separator = "\t" if any("\t" in line for line in lines) else " "
    sentences: list[Sentence] = [([], [])]
    width = None
    for number, line in enumerate(lines, 1):
        cells = [cell.strip(" ") for cell in line.split(separator) if cell.strip(" ")]
        if not line.strip() or line.startswith("-DOCSTART-"):
            sentences.append(([], []))
        elif not _is_comment(line, separator):
            width = width or len(cells)
            _check_columns(file.at(number), cells, width)
            sentences[-1][0].append(cells[0])
            sentences[-1][1].append(cells[-1])
    if width is None:
        raise ValueError(f"There is no text in {file.name}.")
    words = [word for sentence, _ in sentences for word in sentence]
    if sum(word.count(" ") for word in words) > len(words):
        raise ValueError(
            f"{file.name} has whole texts in its first column. CoNLL has one word a line."
        )
    return [sentence for sentence in sentences if sentence[0]]


def _is_comment(line: str, separator: str) -> bool:
    """`#` is also a word, so only a line that cannot be one counts."""
    return line.startswith("# ") and (" = " in line or (separator == "\t" and "\t" not in line))


def _check_columns(place: str, cells: list[str], width: int) -> None:
    if len(cells) < 2:
        raise ValueError(f"{place}: expected a word and its label; got {cells[0]!r}.")
    if len(cells) != width:
        raise ValueError(
            f"{place}: there are {len(cells)} columns, but the first word has {width}. A CoNLL "
            "file has one word a line, then its label."
        )
    if width == _CONLL_U_COLUMNS and cells[0].isdigit():
        raise ValueError(
            f"{place}: this is CoNLL-U. Keep just the word and its label, as `cut -f2,4` does."
        )
