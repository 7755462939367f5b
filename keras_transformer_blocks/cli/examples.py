"""The examples in a command's files, and `ktb preview`, which needs no Keras."""

import argparse
from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.cli.console import as_json_line, given, say, write_lines
from keras_transformer_blocks.data.corpora import PAIRS_IN_DOCUMENTS, Corpus
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.tasks.registry import TASKS


def corpus_for(task: str, context: int = 0) -> Corpus:
    return PAIRS_IN_DOCUMENTS if context else TASKS[task].corpus


def read_examples(
    task: str, paths: Sequence[str], arguments: argparse.Namespace, context: int = 0
) -> Any:
    corpus = corpus_for(task, context)
    options = given(arguments, "columns", "column", "languages", "delimiter", "encoding")
    for name in options.keys() - {*corpus.options, "encoding"}:
        raise invalid(name, f"does not apply to the task {task}.")
    return corpus.read(*paths, **options, stream=True)


def preview(arguments: argparse.Namespace) -> None:
    corpus = TASKS[arguments.task].corpus
    examples = read_examples(arguments.task, arguments.files, arguments)
    write_lines(as_json_line(corpus.by_key(example)) for example in examples)
    say(f"{corpus.unit.capitalize()} read: {corpus.count(examples):,}")


def first_example(task: str, examples: Any) -> str:
    shown = TASKS[task].corpus.by_key(next(iter(examples)), whole=False)
    return f"First example: {as_json_line(shown)}"
