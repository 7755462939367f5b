"""Source and target sentences, from two aligned files, a table or a translation memory."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, overload

from keras_transformer_blocks.data.documents import END
from keras_transformer_blocks.data.readers.columns import Columns
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.languages import language_of, matching
from keras_transformer_blocks.data.readers.po import po_entries
from keras_transformer_blocks.data.readers.quality import with_report
from keras_transformer_blocks.data.readers.skips import Entry, Skips
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.data.readers.table import table_entries
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.data.readers.tmx import tmx_entries
from keras_transformer_blocks.data.readers.xliff import xliff_entries
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.errors import UsageError, invalid

Pair = tuple[str, str]
_NAMES = ("source", "target")
_SAMPLE = 100  # lines
_MEMORIES = {"TMX": tmx_entries, "XLIFF": xliff_entries, "PO": po_entries}


@overload
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = ...,
    languages: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: Literal[False] = ...,
    documents: bool = ...,
) -> list[Pair]: ...
@overload
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = ...,
    languages: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: bool,
    documents: bool = ...,
) -> list[Pair] | Spool[Pair]: ...
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
    documents: bool = False,
) -> Any:
    """Read a list of `(source, target)`, plain or compressed.

    A warning counts the broken pairs, which are left out. Another counts duplicates, copies and
    pairs of badly mismatched lengths, which are kept.

    Args:
        *paths: Two files, whose lines with the same number translate each other. Or one TMX,
            XLIFF or PO file. Or a table: TSV, CSV, .xlsx, JSON, JSON Lines, or any number of
            Parquet files. A header, or the keys, name `source` and `target` or two languages; a
            table of just the two columns needs no header.
        columns: Other names for the two, or their numbers from 1, as in `("2", "1")`.
        languages: The source's and the target's, such as `("en", "de")`.
        delimiter: What divides a table's cells. By default a tab, a comma or a semicolon.
        encoding: Of every file. By default as its bytes show.
        stream: Keep the examples in a temporary file, for a corpus too large for memory. The
            result has a length, and can be iterated over any number of times.
        documents: Put the blank pair `("", "")` at the end of each document, for `context`. A
            blank line or a broken pair ends one.

    Example:
        >>> _ = Path("pairs.tsv").write_text("en\\tde\\nA dog.\\tEin Hund.\\n")
        >>> ktb.data.read_pairs("pairs.tsv", languages=("de", "en"))
        [('Ein Hund.', 'A dog.')]
    """
    entries, skips = pair_entries(paths, columns, languages, delimiter, encoding)
    entries = with_report(entries, skips.name, skips.unit)
    if documents:
        return collected(_with_ends(entries, skips), stream)
    return collected((entry.cells for entry in entries), stream)


def pair_entries(
    paths: Sequence[str | os.PathLike[str]],
    columns: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> tuple[Iterator[Entry], Skips]:
    wanted = Columns(_NAMES, columns, languages, has_languages=True)
    sources = _by_language([Source.of_path(path) for path in paths], languages)
    files = [DataFile(source, encoding) for source in sources]
    formats = {file.format for file in files}
    is_table = formats == {"Parquet"} or (len(files) == 1 and not formats & _MEMORIES.keys())
    if not is_table and len(files) not in (1, 2):
        raise UsageError(
            f"Give one table, or a source file and a target file; got {len(paths)} files."
        )
    skips = Skips(" and ".join(file.name for file in files), files[0].unit)
    if is_table:
        tables = (table_entries(file, wanted, delimiter, skips)[0] for file in files)
        entries: Iterator[Entry] = itertools.chain.from_iterable(tables)
    elif columns is not None or delimiter is not None:
        what = "two aligned files" if len(files) == 2 else f"{files[0].format}, as {paths[0]} is"
        raise invalid("columns" if columns else "delimiter", f"is for one table, not {what}.")
    elif len(files) == 2:
        _check_are_plain(*files)
        entries = _aligned(files[0].text, files[1].text)
    else:
        entries = _MEMORIES[files[0].format](files[0].text, languages, skips)
        skips.has_blank_lines = False
    return skips.complete(entries, _NAMES), skips


def _with_ends(entries: Iterator[Entry], skips: Skips) -> Iterator[Any]:
    following = None
    for line, pair in entries:
        if skips.has_blank_lines and following is not None and line > following:
            yield END
        following = line + 1 + "".join(pair).count("\n") * (skips.unit == "line")
        yield pair
    yield END


def _by_language(given: list[Source], languages: Sequence[str] | None) -> list[Source]:
    """The two files whose names have the languages, as `train.en.txt` does, if there are such."""
    if languages is None:
        return given
    files = [file for source in given for file in source.files()]
    tags = [
        next((part for part in file.name_parts[::-1] if part in languages or language_of(part)), "")
        for file in files
    ]
    places = [matching(language, tags) for language in languages]
    if list(map(len, places)) == [1, 1] and places[0] != places[1]:
        return [files[place] for (place,) in places]
    named = zip(languages, tags, strict=False)
    if len(files) == 2 and any(tag and not matching(language, [tag]) for language, tag in named):
        raise invalid(
            "languages",
            f"does not fit the names {files[0].name} and {files[1].name}. Leave it out, and give "
            "the source's file first.",
        )
    return given


def _aligned(sources: TextFile, targets: TextFile) -> Iterator[Entry]:
    both = itertools.zip_longest(sources.lines(), targets.lines())
    for number, (source, target) in enumerate(both, 1):
        pair = (source or "").strip(), (target or "").strip()
        if not any(pair):
            continue
        if source is None or target is None:
            one, other = (sum(1 for _ in file.lines()) for file in (sources, targets))
            raise UsageError(
                f"{sources.name} has {one} lines but {targets.name} has {other}. Aligned files "
                "need one line each for every pair."
            )
        yield Entry(number, pair)


def _check_are_plain(*files: DataFile) -> None:
    """Two tables of one length would pass for aligned files."""
    formats = {file.format for file in files}
    if "text" not in formats or formats - {"text", "JSON Lines"}:
        raise UsageError(
            f"Two files are read as plain lines of sources and of targets, and {files[0].name} "
            f"and {files[1].name} are not. Give one table, TMX or JSON Lines file alone."
        )
    if all(map(_is_table, (file.text for file in files))):
        raise UsageError(
            f"{files[0].name} and {files[1].name} are two tables, but two files are read as lines "
            "of sources and of targets. Join them into one."
        )


def _is_table(file: TextFile) -> bool:
    lines = file.first_lines(_SAMPLE)
    if file.ending not in ("tsv", "csv"):
        return len(lines) > 1 and all("\t" in line.strip() for line in lines)
    cell = "\t" if file.ending == "tsv" else r'\t|[,;]\S|^"'  # In prose, a space follows a comma.
    return 2 * sum(bool(re.search(cell, line)) for line in lines) > len(lines)
