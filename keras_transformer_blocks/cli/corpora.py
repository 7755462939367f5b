"""For each task of `ktb train`: how its files are read and divided."""

import argparse
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras_transformer_blocks import data, tasks
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.data.splitting import hold_out, hold_out_passages
from keras_transformer_blocks.data.spool import Spool, lines_of
from keras_transformer_blocks.tasks.task import Task

Examples = Any  # they have a length, and can be read again
_TABLE_FLAGS = ("columns", "delimiter")
_PAIR_FLAGS = (*_TABLE_FLAGS, "languages")


@dataclasses.dataclass(frozen=True)
class Corpus:
    task: type[Task]
    unit: str
    read_files: Callable[..., Examples]
    keys: tuple[str, ...] = ("text",)  # of an example, in `ktb preview`
    flags: tuple[str, ...] = ()  # that the reader takes, besides `--encoding`
    hold_out: Callable[[Examples], tuple[Examples, Examples]] = hold_out
    count: Callable[[Examples], int] = len

    def read(self, paths: Sequence[str], arguments: argparse.Namespace) -> Examples:
        options = given(arguments, *_PAIR_FLAGS)
        for flag in options:
            if flag not in self.flags:
                raise ValueError(f"`--{flag}` does not apply to the task {self.task.kind}.")
        return self.read_files(*paths, **options, **given(arguments, "encoding"), stream=True)


def _each(read: Callable[..., Iterable[Any]]) -> Callable[..., Examples]:
    return lambda *paths, **options: Spool(row for path in paths for row in read(path, **options))


def _streams(*paths: str, **options: Any) -> Examples:
    return [data.read_text(path, **options) for path in paths]


def _lines(path: str, **options: Any) -> Iterable[str]:
    return (line for line in lines_of(data.read_text(path, **options)) if line.strip())


_ALL = [
    Corpus(tasks.Translator, "pairs", data.read_pairs, ("source", "target"), _PAIR_FLAGS),
    Corpus(
        tasks.TextGenerator,
        "characters",
        _streams,
        hold_out=hold_out_passages,
        count=lambda texts: sum(map(len, texts)),
    ),
    Corpus(
        tasks.TextClassifier, "texts", _each(data.read_labeled), ("text", "label"), _TABLE_FLAGS
    ),
    Corpus(
        tasks.TextTagger, "sentences", _each(data.read_conll), ("words", "labels"), ("columns",)
    ),
    Corpus(tasks.MaskFiller, "lines", _each(_lines)),
    Corpus(tasks.TextEmbedder, "pairs", data.read_pairs, ("source", "target"), _PAIR_FLAGS),
]
CORPORA = {corpus.task.kind: corpus for corpus in _ALL}
