"""The examples in a command's files, and `ktb preview`, which needs no Keras."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.cli.console import as_json_line, given, say, write
from keras_transformer_blocks.data.corpora import (
    COMPLETIONS,
    CONVERSATIONS,
    PAIRS_IN_DOCUMENTS,
    Corpus,
)
from keras_transformer_blocks.data.readers.conversations import has_conversations
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.tasks.registry import TASKS

_READING = (
    "columns",
    "column",
    "pair_column",
    "problem",
    "missing_label",
    "languages",
    "delimiter",
    "encoding",
)


def corpus_for(task: str, arguments: argparse.Namespace, context: int = 0) -> Corpus:
    if task == "generate" and arguments.columns is not None:
        return COMPLETIONS
    first = next(iter(given(arguments, "train", "test", "files").values()))[0]
    can_look = task == "generate" and not (arguments.column or Path(first).is_fifo())
    if can_look and has_conversations(first, arguments.encoding):
        return CONVERSATIONS
    return PAIRS_IN_DOCUMENTS if context else TASKS[task].corpus


def read_examples(
    task: str, paths: Sequence[str], arguments: argparse.Namespace, context: int = 0
) -> Any:
    corpus = corpus_for(task, arguments, context)
    options = given(arguments, *_READING)
    for name in options.keys() - {*corpus.options, "encoding"}:
        raise invalid(name, f"does not apply to the task {task}.")
    return corpus.read(*paths, **options, stream=True)


def examples_for(task: Any, arguments: argparse.Namespace, context: int = 0) -> Any:
    """Those of `--test`, read in the form that a run learned from."""
    if task.kind == "classify":
        usual = {"problem": task.problem, "pair_column": "text_pair" if task.pairs else None}
        if task.problem == "single_label":
            usual["missing_label"] = "" if {"-1", "-1.0"} & {*task.labels} else "-1"
        arguments = argparse.Namespace(**vars(arguments) | usual | given(arguments, *usual))
    return read_examples(task.kind, arguments.test, arguments, context)


def preview(arguments: argparse.Namespace) -> None:
    corpus = corpus_for(arguments.task, arguments)
    examples = read_examples(arguments.task, arguments.files, arguments)
    write(as_json_line(corpus.by_key(example)) for example in examples)
    say(f"{corpus.unit.capitalize()} read: {corpus.count(examples):,}")


def first_example(corpus: Corpus, examples: Any) -> str:
    shown = corpus.by_key(next(iter(examples)), whole=False)
    return f"First example: {as_json_line(shown)}"
