"""Source and target sentences, from two aligned files, a table or a translation memory."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, overload

from keras_transformer_blocks.data.archives import Source
from keras_transformer_blocks.data.columns import Columns
from keras_transformer_blocks.data.json_lines import is_json_lines
from keras_transformer_blocks.data.languages import language_of, matching
from keras_transformer_blocks.data.skips import Entry, Skips
from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.data.table import table_entries
from keras_transformer_blocks.data.text_file import TextFile
from keras_transformer_blocks.data.tmx import is_tmx, tmx_entries

Pair = tuple[str, str]
_NAMES = ("source", "target")
_SAMPLE = 100  # lines


@overload
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = ...,
    languages: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: Literal[False] = ...,
) -> list[Pair]: ...
@overload
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = ...,
    languages: Sequence[str] | None = ...,
    delimiter: str | None = ...,
    encoding: str | None = ...,
    stream: bool,
) -> list[Pair] | Spool[Pair]: ...
def read_pairs(
    *paths: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    stream: bool = False,
) -> Any:
    """Read a list of `(source, target)`, plain, gzipped or zipped. A warning counts broken pairs.

    Args:
        *paths: Two files, whose lines with the same number translate each other. Or one TSV, CSV,
            JSON Lines or TMX file. A header, or the keys, name `source` and `target` or two
            languages; a table of just the two columns needs no header.
        columns: Other names for the two, or their numbers from 1, as in `("2", "1")`.
        languages: The source's and the target's, such as `("en", "de")`.
        delimiter: What divides a table's cells. By default a tab, a comma or a semicolon.
        encoding: By default UTF-8, UTF-16 or Windows-1252, as the bytes show.
        stream: Keep the examples in a temporary file, for a corpus too large for memory. The
            result has a length, and can be iterated over any number of times.

    Example:
        >>> _ = Path("pairs.tsv").write_text("en\\tde\\nA dog.\\tEin Hund.\\n")
        >>> ktb.data.read_pairs("pairs.tsv", languages=("de", "en"))
        [('Ein Hund.', 'A dog.')]
    """
    if len(paths) not in (1, 2):
        raise ValueError(
            f"Give one table, or a source file and a target file; got {len(paths)} files."
        )
    wanted = Columns(_NAMES, columns, languages, has_languages=True)
    sources = _by_language([Source.of_path(path) for path in paths], languages)
    files = [TextFile(source, encoding) for source in sources]
    skips = Skips(" and ".join(file.name for file in files))
    if len(files) == 2:
        if columns is not None or delimiter is not None:
            raise ValueError("`columns` and `delimiter` are for one table, not two aligned files.")
        entries = _aligned(*files)
    elif is_tmx(files[0]):
        if columns is not None or delimiter is not None:
            raise ValueError(f"`columns` and `delimiter` are not for TMX, as {files[0].name} is.")
        entries = tmx_entries(files[0], languages, skips)
    else:
        entries, _ = table_entries(files[0], wanted, delimiter, skips)
    return collected((entry.cells for entry in skips.complete(entries, _NAMES)), stream)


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
    if len(given) == 2:
        warnings.warn(
            f"The files are not named for `{languages[0]}` and `{languages[1]}`, so the first, "
            f"{given[0].name}, is the source.",
            stacklevel=3,
        )
    return given


def _aligned(sources: TextFile, targets: TextFile) -> Iterator[Entry]:
    _check_are_plain(sources, targets)
    both = itertools.zip_longest(sources.lines(), targets.lines())
    for number, (source, target) in enumerate(both, 1):
        pair = (source or "").strip(), (target or "").strip()
        if not any(pair):
            continue
        if source is None or target is None:
            one, other = (sum(1 for _ in file.lines()) for file in (sources, targets))
            raise ValueError(
                f"{sources.name} has {one} lines but {targets.name} has {other}. Aligned files "
                "need one line each for every pair."
            )
        yield Entry(number, pair)


def _check_are_plain(*files: TextFile) -> None:
    """Two tables of one length would pass for aligned files."""
    if any(map(is_tmx, files)) or all(map(is_json_lines, files)):
        raise ValueError(
            f"Two files are read as plain lines of sources and of targets, and {files[0].name} "
            f"and {files[1].name} are not. Give one TMX or JSON Lines file alone."
        )
    have_tabs = all("\t" in line for file in files for line in file.first_lines(_SAMPLE) or [""])
    if have_tabs or all(file.ending == "csv" for file in files):
        warnings.warn(
            f"The lines of {files[0].name} are read as sources, and those of {files[1].name} as "
            "targets. If they are two tables, join them into one.",
            stacklevel=2,
        )
