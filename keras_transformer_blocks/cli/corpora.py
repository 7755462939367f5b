"""For each task of `ktb train`: how its files are read and divided."""

import argparse
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras_transformer_blocks import data, tasks
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.data.splitting import hold_out, hold_out_passages
from keras_transformer_blocks.tasks.task import Task

Examples = list[Any]


@dataclasses.dataclass(frozen=True)
class Corpus:
    task: type[Task]
    unit: str
    read_files: Callable[..., Examples]
    has_columns: bool = False
    hold_out: Callable[[Examples], tuple[Examples, Examples]] = hold_out
    count: Callable[[Examples], int] = len

    def read(self, paths: Sequence[str], arguments: argparse.Namespace) -> Examples:
        if arguments.columns and not self.has_columns:
            raise ValueError(f"`--columns` does not apply to the task {self.task.kind}.")
        return self.read_files(*paths, **given(arguments, "encoding", "columns"))


def _each(read: Callable[..., Iterable[Any]]) -> Callable[..., Examples]:
    return lambda *paths, **options: [row for path in paths for row in read(path, **options)]


def _stream(path: str, **options: Any) -> list[str]:
    return [data.read_text(path, **options)]


def _lines(path: str, **options: Any) -> list[str]:
    return [line for line in data.read_text(path, **options).split("\n") if line.strip()]


_ALL = [
    Corpus(tasks.Translator, "pairs", data.read_pairs, has_columns=True),
    Corpus(
        tasks.TextGenerator,
        "characters",
        _each(_stream),
        hold_out=hold_out_passages,
        count=lambda texts: sum(map(len, texts)),
    ),
    Corpus(tasks.TextClassifier, "texts", _each(data.read_labeled), has_columns=True),
    Corpus(tasks.TextTagger, "sentences", _each(data.read_conll)),
    Corpus(tasks.MaskFiller, "lines", _each(_lines)),
    Corpus(tasks.TextEmbedder, "pairs", data.read_pairs, has_columns=True),
]
CORPORA = {corpus.task.kind: corpus for corpus in _ALL}
