"""Source and target sentences, from two aligned files or one TSV file."""

import os
import re
import warnings

from keras_transformer_blocks.data.lines import read_lines

Pair = tuple[str, str]
_HEADER = ("source", "target")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def read_pairs(*paths: str | os.PathLike[str], encoding: str | None = None) -> list[Pair]:
    """Read `(source, target)` pairs, plain or gzipped.

    Args:
        *paths: Two files, whose lines with the same number translate each other. Or one file,
            each line of which has a source, a tab and a target. A header with the names
            `source` and `target` chooses the columns.
        encoding: By default UTF-8, or what a byte-order mark says.

    Example:
        >>> _ = Path("pairs.tsv").write_text("A dog.\\tEin Hund.\\n")
        >>> ktb.data.read_pairs("pairs.tsv")
        [('A dog.', 'Ein Hund.')]
    """
    if len(paths) not in (1, 2):
        raise ValueError(
            f"Give one TSV file, or a source file and a target file; got {len(paths)} files."
        )
    files = [read_lines(path, encoding) for path in paths]
    pairs = _aligned(paths, *files) if len(paths) == 2 else _tab_separated(paths[0], files[0])
    if not any(source or target for source, target in pairs):
        raise ValueError(f"There is no text in {' and '.join(map(str, paths))}.")
    return pairs


def _aligned(paths: tuple[object, ...], sources: list[str], targets: list[str]) -> list[Pair]:
    if sources and targets and all("\t" in line for line in sources + targets):
        warnings.warn(
            f"Every line of {paths[0]} and {paths[1]} has a tab, yet they are read as sources and "
            "targets. If they are two TSV files, join them into one.",
            stacklevel=3,
        )
    shorter = min(len(sources), len(targets))
    # Blank lines after the last sentence belong to no pair.
    if any(line.strip() for line in sources[shorter:] + targets[shorter:]):
        raise ValueError(
            f"{paths[0]} has {len(sources)} lines but {paths[1]} has {len(targets)}. Aligned "
            "files need one line each for every pair."
        )
    return [(one.strip(), other.strip()) for one, other in zip(sources, targets, strict=False)]


def _tab_separated(path: object, lines: list[str]) -> list[Pair]:
    rows = {
        number: [cell.strip() for cell in line.split("\t")]
        for number, line in enumerate(lines, 1)
        if line.strip()
    }
    header_line, names = _find_header(rows)
    source, target = map(names.index, _HEADER)
    pairs = []
    for number, cells in rows.items():
        if number <= header_line:
            continue
        if len(cells) <= max(source, target):
            raise ValueError(
                f"{path}, line {number}: there is no tab between source and target. If this is "
                "one of two aligned files, give both."
            )
        if any(cells[len(names) :]):
            raise ValueError(
                f"{path}, line {number}: there are {len(cells)} tab-separated columns. Keep two, "
                "or name them all in a header that has `source` and `target`."
            )
        pairs.append((cells[source], cells[target]))
    return _without_spreadsheet_quotes(pairs)


def _find_header(rows: dict[int, list[str]]) -> tuple[int, list[str]]:
    """The header's line number and column names. Above it may be titles, of one cell each."""
    for number, cells in rows.items():
        names = [cell.strip('"').lower() for cell in cells]
        if set(_HEADER) <= set(names):
            return number, names
        if sum(map(bool, cells)) > 1:
            break
    return 0, list(_HEADER)


def _without_spreadsheet_quotes(rows: list[Pair]) -> list[Pair]:
    """A spreadsheet wraps each cell that holds a quotation mark, and doubles the mark.

    Other programs write cells as they are, and then a sentence may be wrapped in quotation marks
    of its own. So marks are removed only if the whole file follows the spreadsheet's rule.
    """
    cells = [cell for row in rows for cell in row if cell]
    with_marks = [cell for cell in cells if '"' in cell]
    follows_rule = all(_QUOTED_CELL.fullmatch(cell) for cell in with_marks)
    has_reason = len(with_marks) == len(cells) or any('""' in cell[1:-1] for cell in with_marks)
    if not (follows_rule and has_reason):
        return rows
    return [(_unquote(source), _unquote(target)) for source, target in rows]


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if '"' in cell else cell
