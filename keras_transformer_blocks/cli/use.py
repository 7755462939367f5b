"""The commands that use a trained run: `ktb predict`, `ktb evaluate` and `ktb export`."""

import argparse
import json
import sys
from typing import Any

from keras_transformer_blocks.cli.console import LINE_BREAKS, given, say, write_lines
from keras_transformer_blocks.cli.examples import read_examples
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.tasks.loading import load
from keras_transformer_blocks.tasks.task import Task, options_of

_SHOWN_AS = {"bleu": "BLEU", "chrf": "chrF"}


def predict(arguments: argparse.Namespace) -> None:
    task = load(arguments.run)
    options = _options(arguments, task)
    if sys.stdin.isatty():
        say("Type one text a line, then press Ctrl-D.")
    typed = Source.of_bytes(sys.stdin.buffer.read(), "standard input")
    lines = list(TextFile(typed.only_file(), arguments.encoding).lines())
    if arguments.json:
        outputs = list(map(json.dumps, task.predict_details(lines, **options)))
    else:
        outputs = [_as_line(result, task.kind) for result in task.predict(lines, **options)]
    write_lines(outputs)


def _as_line(result: str | list[Any], kind: str) -> str:
    """A model can write a line break, which would shift every later line."""
    text = result if isinstance(result, str) else " ".join(map(str, result))
    if kind != "generate":
        return LINE_BREAKS.sub(" ", text)
    escaped = text.replace("\\", "\\\\")
    return LINE_BREAKS.sub(lambda found: found[0].encode("unicode_escape").decode(), escaped)


def evaluate(arguments: argparse.Namespace) -> None:
    task = load(arguments.run)
    options = _options(arguments, task, applies=task.kind == "translate")
    results = task.evaluate(read_examples(task.kind, arguments.test, arguments), **options)
    if arguments.json:
        print(json.dumps(results))
        return
    for name, value in results.items():
        if name in _SHOWN_AS:
            print(f"{_SHOWN_AS[name]} {value:.2f}  {results[f'{name}_signature']}")
        elif not isinstance(value, str):
            print(f"{name} {value:.4f}")


def export(arguments: argparse.Namespace) -> None:
    task = load(arguments.run)
    print(task.export(arguments.directory, **_options(arguments, task)))


def _options(arguments: argparse.Namespace, task: Task, applies: bool = True) -> dict[str, Any]:
    options = given(arguments, "split_sentences", *OPTIONS)
    for name in options:
        if not applies or name not in options_of(task):
            raise invalid(name, f"does not apply here: this is a run for {task.kind}.")
    return options
