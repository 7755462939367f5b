"""The lines of `ktb predict`, a chunk at a time, so that memory is flat and results come early."""

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from tqdm import tqdm

from keras_transformer_blocks.cli.console import write
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.folders import naming_full_tmpdir
from keras_transformer_blocks.tasks.prediction import LISTED, RowsWarning
from keras_transformer_blocks.tasks.translator.documents import open_fence
from keras_transformer_blocks.training.progress import Status

_FEWEST_LINES, _MOST_LINES, _MOST_CHARACTERS = 64, 512, 200_000  # in a chunk


@contextlib.contextmanager
def standard_input(encoding: str | None) -> Iterator[TextFile]:
    """Copied to a temporary file, since finding its encoding takes a pass over all of it."""
    with contextlib.ExitStack() as stack:
        with naming_full_tmpdir(), tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            stack.callback(os.close, descriptor := os.dup(copy.fileno()))

        def reopen() -> IO[bytes]:
            os.lseek(descriptor, 0, os.SEEK_SET)
            return open(descriptor, "rb", closefd=False)

        yield TextFile(Source("standard input", reopen).only_file(), encoding)


def write_results(
    text: TextFile,
    results_for: Callable[[list[str]], Iterable[str]],
    keeps_fenced: bool,
    keeps_documents: bool,
) -> None:
    """Show progress meanwhile. Warnings come at the end, each once, also after Ctrl-C."""
    total, done, warned = sum(1 for _ in text.lines()), 0, _Warnings()
    bar = tqdm(total=total, unit=" lines", file=sys.stderr, disable=None, leave=False)
    try:
        with bar, Status(verbose=True) as status:
            for lines in _chunks(text.lines(), keeps_fenced, keeps_documents):
                status.doing = f"Finished {done:,} of {total:,} lines."
                with warned.collecting(offset=done):
                    results = list(results_for(lines))
                with tqdm.external_write_mode():
                    write(results)
                done += len(lines)
                bar.update(len(lines))
    finally:
        warned.show(done)


def _chunks(lines: Iterable[str], keeps_fenced: bool, keeps_documents: bool) -> Iterator[list[str]]:
    """At least one. They grow, and never by the clock, so the same input gets the same batches."""
    chunk: list[str] = []
    characters, most_lines, fence = 0, _FEWEST_LINES, ""
    for line in lines:
        is_full = len(chunk) >= most_lines or characters >= _MOST_CHARACTERS
        if is_full and not fence and not (keeps_documents and chunk[-1].strip()):
            yield chunk
            chunk, characters, most_lines = [], 0, min(2 * most_lines, _MOST_LINES)
        chunk.append(line)
        characters += len(line)
        fence = open_fence(fence, line) if keeps_fenced else ""  # A translator copies whole blocks.
    yield chunk


class _Warnings:
    """Those of all chunks, as if one call had had all the lines."""

    def __init__(self) -> None:
        self._first: dict[Any, Any] = {}  # of each cause, or of each other message

    @contextlib.contextmanager
    def collecting(self, offset: int) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            yield
        for each in (record.message for record in caught):
            if not isinstance(each, RowsWarning):
                self._first[str(each)] = each
                continue
            first = self._first.setdefault(
                each.cause, dataclasses.replace(each, numbers=[], count=0)
            )
            first.numbers = [*first.numbers, *(offset + number for number in each.numbers)][:LISTED]
            first.count += each.count

    def show(self, total: int) -> None:
        for each in self._first.values():
            warn(dataclasses.replace(each, total=total) if isinstance(each, RowsWarning) else each)
