"""Which row of a table is its header, and which columns that leaves to read.

A row that names the columns is the header. One that only may be a header is refused, with the flag
that settles it. Any other row is an example.
"""

import re

from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.columns import Columns, Places
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.languages import language_of
from keras_transformer_blocks.errors import UsageError, mistake

_HEADER_WORD = re.compile(
    r"(?i)(source|target|src|tgt|trg|input|output|text[eo]?|label|sentence|translation|original"
    r"|question|answer|query|review|sentiment|category|class|word|ph?rase|frase|id|prompt"
    r"|completion|response|reference|article|document|summary|anchor|tweet|comment|rating|col"
    r"|message|reply|title|term|glossary|corpus|description"
    r"|column|segment|translated|v|quelle?|ausgangs|ziel|satz|übersetzung|cible|traduction|fuente"
    r"|origen?|origine|destino|traducción|tradução|testo|traduzione|bron|doel|vertaling|текст"
    r"|оригинал|исходный|перевод|原文|译文|譯文|訳文|翻訳|원문|번역문?)s?"
    r"(te[kx]s?t|sentence|string|lang|language|sprache)?"
)
_IF_NO_HEADER = " If that line is an example, give `--columns 1 2`; if it is a title, remove it."
NUMBER = re.compile(r"[A-Za-z_]*-?\d[\d.]*")  # or an id, such as `doc7`
_NAME = re.compile(r"[^\W\d][\w#-]{0,30}|")


def width_of(row: Row) -> int:
    return sum(map(bool, row.cells))


def is_known_header(cells: list[str], columns: Columns, place: str) -> bool:
    if len(columns.language_places(cells)) + 1 >= max(len(cells), 3):
        return True
    return not columns.numbers and bool(columns.find(cells, place))


def find_header(file: DataFile, rows: list[Row], columns: Columns) -> tuple[Row | None, Places]:
    """`rows` are a table's first, after any title of one cell."""
    # In some corpora each row has columns that say which languages its texts are in.
    naming = [row for row in rows if len(row.cells) > 2 and columns.language_places(row.cells)]
    data = naming if len({tuple(row.cells) for row in naming}) > max(len(rows) // 2, 1) else []
    if columns.numbers:
        return _header_of_numbered(rows, columns) if not data else None, columns.numbers
    for row, below in zip(rows, [*rows[1:], rows[0]], strict=True):
        if row not in data and (places := columns.find(row.cells, file.at(row.line))):
            is_second = below.line > row.line and below not in data and below.cells != row.cells
            if is_second and columns.named is None and _spells_languages(below, columns):
                raise UsageError(
                    f"{file.at(below.line)} seems to be a second row of the header. Remove one of "
                    "the two; or if it is an example, name the columns with `--columns A B`."
                )
            return row, places
    if columns.named or len(columns.usual) == 1:
        raise columns.not_found(file.at(rows[0].line), rows[0].cells)
    for index, row in enumerate(rows):
        languages = [] if row in data else columns.language_places(row.cells)
        if languages and _begins_table(rows, index, columns):
            if len(languages) == 2 and columns.languages is None:
                return row, tuple(languages)
            raise columns.not_found(file.at(row.line), row.cells)
        if row not in data and _may_be_header(rows, index, columns):
            raise columns.not_found(file.at(row.line), row.cells, _IF_NO_HEADER)
    if (_gaps(rows) == [1] and len(rows) > 2) or (columns.has_languages and _stands_out(rows)):
        raise columns.not_found(file.at(rows[0].line), rows[0].cells, _IF_NO_HEADER)
    if columns.languages is not None and not data:
        raise mistake(
            "languages",
            f"{file.at(rows[0].line)}: the table names no languages. In place of `--languages`, "
            "give the source's and the target's column, as `--columns 1 2` or `--columns 2 1`.",
        )
    return None, (0, 1)


def _header_of_numbered(rows: list[Row], columns: Columns) -> Row | None:
    """For two columns of texts, `--columns 1 2` keeps every row that only may be a header."""
    is_settled = columns.has_languages and columns.numbers == (0, 1) and len(rows[0].cells) == 2
    for index, row in enumerate(rows[:1] if is_settled else rows):
        is_sure = columns.language_places(row.cells) or columns.has_usual(row.cells)
        is_likely = not is_settled and (_names_columns(row.cells) or _heads_numbers(rows[index:]))
        if _begins_table(rows, index, columns) and (is_sure or is_likely):
            return row
    return None


def _gaps(rows: list[Row]) -> list[int]:
    """The indices of the rows that follow an empty one."""
    ends = [row.line + "".join(row.cells).count("\n") for row in rows]
    return [n for n in range(1, len(rows)) if rows[n].line > ends[n - 1] + 1]


def _is_set_apart(rows: list[Row], index: int, columns: Columns) -> bool:
    """True if the row follows the first empty row, or spells out a language's name."""
    return _spells_languages(rows[index], columns) or _gaps(rows[:6])[:1] == [index]


def _spells_languages(row: Row, columns: Columns) -> bool:
    return any(len(row.cells[place]) > 3 for place in columns.language_places(row.cells))


def _begins_table(rows: list[Row], index: int, columns: Columns) -> bool:
    """True if all above it may be a title. Two rows as wide as this one are a word list."""
    as_wide = [*map(width_of, rows[:index])].count(width_of(rows[index]))
    return index == 0 or (as_wide < 2 and _is_set_apart(rows, index, columns))


def _may_be_header(rows: list[Row], index: int, columns: Columns) -> bool:
    cells = rows[index].cells
    if _begins_table(rows, index, columns):
        return bool({*columns.usual} & {*columns.as_usual(cells)}) or _names_columns(cells)
    return bool(columns.language_places(cells)) and (
        index < 3 or _is_set_apart(rows, index, columns)
    )


def _names_columns(cells: list[str]) -> bool:
    """As `input` and `output`, `text_en` and `text_de`, or `English (US)` and `German` do."""
    meanings = set()
    for cell in cells[:100]:
        words = re.findall(r"[^\W\d_]+", re.sub(r"\([^()]*\)$", "", cell[:100]))
        languages = [language_of(word) for word in words if not _HEADER_WORD.fullmatch(word)]
        if not all(languages) or cell.endswith((".", "!", "?")):
            continue
        if len(languages) < len(words):
            meanings.add(cell.lower())
        elif len(words) == 1 and len(words[0]) > 3 and words[0].istitle():
            meanings.update(filter(None, languages))
    return len(meanings) > 1 or cells in (["0", "1"], ["", "0", "1"])  # as pandas writes


def _heads_numbers(rows: list[Row]) -> bool:
    """True if the first row is all names, and one of them stands above nothing but numbers."""
    columns = zip(*(row.cells for row in rows[1:]), strict=False)
    has_numbers = any(all(re.fullmatch(r"-?\d[\d.,]*", cell) for cell in each) for each in columns)
    return has_numbers and all(map(_NAME.fullmatch, rows[0].cells))


def _stands_out(rows: list[Row]) -> bool:
    """True of single words above phrases, and of short names for texts above whole sentences."""
    first, below = [cell.split() for cell in rows[0].cells], [row.cells for row in rows[1:]]
    words = [word.lower() for cell in first for word in cell]
    if (
        len(below) < 2
        or max(map(len, first)) > 3
        or not all(_NAME.fullmatch(w) or w.isdecimal() for w in words)
    ):
        return False
    if max(map(len, first)) == 1:
        return all(" " in "".join(row) for row in below)
    names_texts = len({*words}) < len(words) or any(map(_HEADER_WORD.fullmatch, words))
    return names_texts and 2 * sum(not row[0][-1:].isalnum() for row in below) > len(below)
