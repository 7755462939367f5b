"""Tagged sentences: a word on each line, as in CoNLL, or a record for each sentence."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from keras_transformer_blocks.data.readers.cells import Row
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.headers import NUMBER
from keras_transformer_blocks.data.readers.records import as_text, picked
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.word_rows import word_rows
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.errors import UsageError, mistake

Sentence = tuple[list[str], list[str]]
_NAMES = ("words", "labels")
_SAMPLE, _TOP_ROWS = 1000, 20  # words, and those among which a header is looked for
_SENTENCE_COLUMN = re.compile(r"sent(ence)?[ _]?(id|idx|index|no|num|number|#)?", re.IGNORECASE)
_LIST = re.compile(r"\[['\"].*\]$")
_ENTITY_TAG = re.compile(r"O|[BIESLU][-_].+")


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
    """Read a list with `(words, labels)` for each sentence, plain or compressed.

    Each line has a word and its label. Columns are divided by tabs or, in a file without any, by
    spaces. A sentence ends at a blank line, or at a new number in a column such as `sentence_id`.
    In JSON, JSON Lines and Parquet, each record has a list of `words` and one of `labels`.

    Args:
        columns: The names of the two, or their numbers from 1, as in `("2", "4")`. By default
            those that a header names, or else the first and the last.
        encoding, stream: As in `read_pairs`.

    Example:
        >>> _ = Path("tags.conll").write_text("Ada B-person\\nwrites O\\n")
        >>> ktb.data.read_conll("tags.conll")
        [(['Ada', 'writes'], ['B-person', 'O'])]
    """
    file, wanted = DataFile(path, encoding), Columns(_NAMES, columns)
    skips = Skips(file.name, file.unit)
    entries = (_of_records if file.has_records else _of_rows)(file, wanted, skips)
    return collected((entry.cells for entry in skips.complete(entries, ("word", "label"))), stream)


def _of_records(file: DataFile, columns: Columns, skips: Skips) -> Iterator[Entry]:
    for number, both in picked(file, file.records(), columns, skips):
        place, lists = file.at(number), [value or [] for _, value in both]
        if not all(isinstance(each, list) for each in lists) or len({*map(len, lists)} - {0}) > 1:
            raise UsageError(
                f"{place}: `{both[0][0]}` and `{both[1][0]}` must be equally long lists."
            )
        words, labels = ([as_text(place, name, v) for v in each or ()] for name, each in both)
        yield Entry(number, (words or "", labels if labels and all(labels) else ""))


def _of_rows(file: DataFile, columns: Columns, skips: Skips) -> Iterator[Entry]:
    rows = word_rows(file, columns)
    top = list(itertools.islice(rows, _SAMPLE))
    header, (word, label) = _find_header(file, top, columns)
    for row in top[: top.index(header)] if header else ():
        if row.cells:
            skips.add("above the header", row.line)
    top = top[top.index(header) + 1 :] if header else top
    full = [row.cells for row in top if len(row.cells) > max(word, label, 1)]
    has_texts = 2 * len(full) <= sum(cells[label if header else word].count(" ") for cells in full)
    if full and ((has_texts and not columns.numbers) or all(_LIST.match(c[word]) for c in full)):
        raise UsageError(
            f"{file.name} has whole texts in its rows, not one word a line. Save it as CoNLL, or "
            "as JSON Lines with a list of `words` and one of `labels`."
        )
    if header is None and columns.named is None:
        _check_words_come_first(file, [row for row in top if row.cells], columns)
    group = _sentence_column(header, top, word)
    least, width = max(word, label, 1) + 1, 0
    for sentence in _sentences(itertools.chain(top, rows), header, group):
        for line, cells in sentence:
            width = width or len(cells)
            if len(cells) < least or not (cells[word] and cells[label]):
                raise UsageError(
                    f"{file.at(line)}: expected a word and its label, in {least} columns or more; "
                    f"got {[cell[:30] for cell in cells[:30]]}."
                )
            if len(cells) != width:
                raise UsageError(
                    f"{file.at(line)}: there are {len(cells)} columns, but the first word has "
                    f"{width}. A CoNLL file has one word a line, then its label."
                )
        yield Entry(
            sentence[0].line, tuple([row.cells[n] for row in sentence] for n in (word, label))
        )


def _find_header(
    file: DataFile, top: list[Row], columns: Columns
) -> tuple[Row | None, tuple[int, ...]]:
    """It is the first row, or one after a title or comments."""
    for row in filter(lambda row: row.cells, top[:_TOP_ROWS]):
        names = columns.as_usual(row.cells)
        if columns.named and not columns.numbers:
            if places := columns.find(row.cells, file.at(row.line)):
                return row, places
        elif columns.has_usual(row.cells) and not _ENTITY_TAG.fullmatch(row.cells[-1]):
            last = len(names) - 1 - names[::-1].index("labels")
            return row, columns.numbers or (names.index("words"), last)
    if top and columns.named and not columns.numbers:
        raise columns.not_found(file.at(top[0].line), top[0].cells, hint=" Or number them, from 1.")
    return None, columns.numbers or (0, -1)


def _check_words_come_first(file: DataFile, rows: list[Row], columns: Columns) -> None:
    if not rows or min(len(row.cells) for row in rows) < 2:
        return  # which has its own error
    firsts, lasts = ([row.cells[side] for row in rows] for side in (0, -1))
    are_tags, example = [_has_tags(rows, side) for side in (0, -1)], "2 1"
    if len(rows[0].cells) > 2 and all(map(NUMBER.fullmatch, firsts[len(firsts) > 2 :])):
        cause, example = "numbers the words or the sentences", f"2 {min(len(rows[0].cells), 4)}"
    elif not are_tags[1] and (are_tags[0] or 4 * len({*firsts}) < len({*lasts})):
        cause = "seems to hold the labels"
    elif len(rows[0].cells) > 2 and all(map(NUMBER.fullmatch, lasts)) and _has_tags(rows, -2):
        cause = "may be the word, but the last has numbers and not the labels"
        example = f"1 {len(rows[0].cells) - 1}"
    elif are_tags[1] and not _ENTITY_TAG.fullmatch(lasts[0]) and len({*lasts}) > 2:
        hint = " If that line is a word and its label, number them: `--columns 1 2`."
        raise columns.not_found(file.at(rows[0].line), rows[0].cells, hint=hint)
    else:
        return
    raise mistake(
        "columns",
        f"{file.at(rows[0].line)}: the first column {cause}. Give the columns of the word and its "
        f"label, as in `--columns {example}`.",
    )


def _has_tags(rows: list[Row], place: int) -> bool:
    return all(_ENTITY_TAG.fullmatch(row.cells[place]) for row in rows[len(rows) > 1 :])


def _sentence_column(header: Row | None, top: list[Row], word: int) -> int | None:
    """One that is named so; or, where no line is blank, a first one whose numbers repeat."""
    for place, name in enumerate(header.cells if header else ()):
        if _SENTENCE_COLUMN.fullmatch(name):
            return place
    firsts = [row.cells[0] if row.cells else "" for row in top]
    repeats = any(one == other for one, other in itertools.pairwise(firsts))
    return 0 if word and repeats and all(map(str.isdecimal, firsts)) else None


def _sentences(rows: Iterable[Row], header: Row | None, group: int | None) -> Iterator[list[Row]]:
    """Where sentences have ids, an empty row between two words with the same id ends none."""
    sentence: list[Row] = []
    current, follows_gap = "", False
    names = enumerate(header.cells if header else ())  # Each document may count from 1 again.
    documents = [n for n, name in names if re.fullmatch(r"(?i)doc(ument)?[ _]?(id|#)?", name)]
    for row in rows:
        if header is not None and row.cells == header.cells:  # Files were joined here.
            current = ""
        if not row.cells or (header is not None and row.cells == header.cells):
            follows_gap = True
            continue
        own = "" if group is None else "".join(row.cells[group : group + 1])  # or on the first only
        own = own and " ".join([own, *(cell for n in documents for cell in row.cells[n : n + 1])])
        if sentence and (own != current if own else follows_gap):
            yield sentence
            sentence = []
        current, follows_gap = own or current, False
        sentence.append(row)
    yield from [sentence] if sentence else []
