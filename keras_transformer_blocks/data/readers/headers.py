"""Which row of a table is its header, and which two columns that leaves to read."""

import itertools
import re

from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.columns import ColumnPlaces, Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.languages import language_of
from keras_transformer_blocks.errors import warn

TOP_ROWS = 20  # among which a header is looked for
_HEADER_WORD = re.compile(
    r"(source|target|src|tgt|trg|input|output|text|label|sentence|translation|original|question"
    r"|answer|query|review|sentiment|category|class|word|phrase|id|prompt|completion|response"
    r"|reference|article|document|summary|anchor|tweet|comment|rating|col|column|segment|quelle"
    r"|ziel|translated|v)s?(text|sentence|string|lang|language)?",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[A-Za-z_]*-?\d[\d.]*")  # or an id, such as `doc7`
_NAME = re.compile(r"[^\W\d][\w#-]{0,30}|")


def is_title(row: Row) -> bool:
    return _width(row) < 2


def _width(row: Row) -> int:
    return sum(map(bool, row.cells))


def is_known_header(cells: list[str], columns: Columns, place: str) -> bool:
    if len(columns.language_places(cells)) + 1 >= max(len(cells), 3):
        return True
    return not columns.numbers and bool(columns.find(cells, place))


def find_header(
    file: DataFile, top: list[Row], columns: Columns
) -> tuple[Row | None, ColumnPlaces]:
    rows = list(itertools.dropwhile(is_title, top))
    if not rows:
        return None, columns.numbers or (0, 1)
    # In some corpora each row has columns that say which languages its texts are in.
    naming = [row for row in top if len(row.cells) > 2 and columns.language_places(row.cells)]
    data = naming if len({tuple(row.cells) for row in naming}) > max(len(top) // 2, 1) else []
    for row in [] if columns.numbers else top:
        if row not in data and (places := columns.find(row.cells, file.at(row.line))):
            return row, places
    # A title may have several cells. It ends at a blank line, or at the languages' whole names.
    gaps = [row for before, row in itertools.pairwise(rows[:6]) if row.line > before.line + 1]
    named = [r for r in rows if any(len(r.cells[n]) > 3 for n in columns.language_places(r.cells))]
    later = [] if _keeps_row(rows[0].cells, columns) else [*gaps[:1], *named[:1]]
    # Two rows as wide as a later one are no title, but the beginning of a word list.
    unsure = [r for r in later if [*map(_width, rows[: rows.index(r)])].count(_width(r)) > 1]
    for row in (each for each in (rows[0], *later) if each not in data and each not in unsure):
        if places := _places_under(file, row, rows[rows.index(row) + 1 :], columns):
            return row, places
    if columns.named and not columns.numbers:
        raise columns.not_found(file.at(rows[0].line), rows[0].cells)
    if headers := [row for row in unsure if columns.language_places(row.cells)]:
        warn(f"{file.at(headers[0].line)}: {_as_example(headers[0].cells)}")
    elif doubt := _doubt(rows, columns, has_gap=gaps == rows[1:2], has_tags=bool(data)):
        warn(f"{file.at(rows[0].line)}: {doubt}")
    return None, columns.numbers or (0, 1)


def _places_under(
    file: DataFile, row: Row, below: list[Row], columns: Columns
) -> ColumnPlaces | None:
    """None if the row is no header. It raises where it may be one that does not say enough."""
    cells, place = row.cells, file.at(row.line)
    languages, usual = columns.language_places(cells), {*columns.usual} & {*columns.as_usual(cells)}
    is_pandas = cells in (["0", "1"], ["", "0", "1"])
    if columns.numbers:
        is_likely = is_pandas or _names_columns(cells) or _heads_numbers(cells, below)
        is_header = languages or len(usual) == 2 or (is_likely and not _keeps_row(cells, columns))
        return columns.numbers if is_header else None
    if len(languages) == 2 and columns.named is None and columns.languages is None:
        return languages[0], languages[1]
    if languages:
        raise columns.not_found(place, cells)
    if columns.named is None and (usual or is_pandas or _names_columns(cells)):
        hint = " If that line is no header, number them: `--columns 1 2`."
        raise columns.not_found(place, cells, hint=hint)
    return None


def _keeps_row(cells: list[str], columns: Columns) -> bool:
    """For two columns of texts, `--columns 1 2` says that the first row is no header."""
    return columns.has_languages and len(cells) == 2 and columns.numbers == (0, 1)


def _names_columns(cells: list[str]) -> bool:
    """As `input` and `output`, `text_en` and `text_de`, or `English (US)` and `German` do."""
    meanings = set()
    for cell in cells[:100]:
        words = re.findall(r"[^\W\d_]+", re.sub(r"\([^()]*\)$", "", cell[:100]))
        languages = [language_of(word) for word in words if not _HEADER_WORD.fullmatch(word)]
        if len(languages) < len(words) and all(languages):
            meanings.add(cell.lower())
        elif len(words) == 1 and len(words[0]) > 3 and words[0].istitle() and languages[0]:
            meanings.add(languages[0])
    return len(meanings) > 1


def _heads_numbers(cells: list[str], below: list[Row]) -> bool:
    """Whether the row is all names, and one of them stands above nothing but numbers."""
    columns = zip(*(row.cells for row in below), strict=False)
    has_numbers = any(all(re.fullmatch(r"-?\d[\d.]*", cell) for cell in each) for each in columns)
    return has_numbers and all(map(_NAME.fullmatch, cells))


def _as_example(cells: list[str]) -> str:
    return (
        f"{[cell[:30] for cell in cells[:10]]} is read as an example. If it is a header, name two "
        "of its cells with `--columns`; if it is a title, remove it."
    )


def _doubt(rows: list[Row], columns: Columns, has_gap: bool, has_tags: bool) -> str | None:
    """Of a table that is read without a header."""
    first, below = rows[0].cells, [row.cells for row in rows[1:]]
    as_example = _as_example(first)
    if _keeps_row(first, columns):
        return as_example if _names_columns(first) else None
    if columns.languages is not None and not has_tags:
        return (
            "the table names no languages, so its first column is the source. For the other "
            "direction, give `--columns 2 1` in place of `--languages`."
        )
    if len(below) < 2:
        return None
    stands_out = all(map(_NAME.fullmatch, first)) and all(" " in "".join(row) for row in below)
    has_codes = any(columns.language_places(row) for row in below[:2]) and not has_tags
    return as_example if has_gap or has_codes or (stands_out and columns.has_languages) else None
