"""The commands that use a trained run: `ktb predict`, `ktb evaluate` and `ktb export`."""

import argparse
import json
import sys
import warnings
from typing import Any

from keras_transformer_blocks.cli.console import LINE_BREAKS, given, say, write_lines
from keras_transformer_blocks.cli.examples import examples_for
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.tasks.loading import load
from keras_transformer_blocks.tasks.task import Task, options_of
from keras_transformer_blocks.translation.glossaries import terms_in

_FOR_TRANSLATE = ("split_sentences", "context", "markup", "glossary", "bleu_tokenizer")
_SHOWN_AS = {"bleu": "BLEU", "chrf": "chrF"}


def predict(arguments: argparse.Namespace) -> None:
    task = load(arguments.run)
    options = _options(arguments, task)
    if task.kind == "translate" and "n_best" in options and not arguments.json:
        raise invalid("n_best", "gives several translations a line, which only `--json` can show.")
    if sys.stdin.isatty():
        say("Type one text a line, then press Ctrl-D.")
    typed = Source.of_bytes(sys.stdin.buffer.read(), "standard input")
    lines = list(TextFile(typed.only_file(), arguments.encoding).lines())
    run = task.predict_details if arguments.json else task.predict
    for name, kind in (("pairs", "classify"), ("entities", "tag")):
        if getattr(arguments, name) and task.kind != kind:
            raise invalid(name, f"does not apply here: this is a run for {task.kind}.")
    if arguments.entities:
        return write_lines(map(json.dumps, task.entities(lines)))
    if task.kind == "classify" and _are_pairs(lines, task, arguments.pairs):
        lines = [_as_pair(line, number) for number, line in enumerate(lines, 1)]
    # A translator takes lines that belong together as one list.
    results = run([lines], **options)[0] if task.kind == "translate" else run(lines, **options)
    write_lines(
        json.dumps(each) if arguments.json else _as_line(each, task.kind) for each in results
    )


def _are_pairs(lines: list[str], task: Any, is_asked: bool) -> bool:
    """A checkpoint does not say whether it is for pairs. One with a single output mostly is."""
    if is_asked or task.pairs:
        return True
    has_tabs = bool(lines) and all(line.count("\t") == 1 for line in lines)
    if not has_tabs or task.tokenizer.is_trained_here:
        return False
    if task.problem != "regression":
        warnings.warn(
            "Each line is read as one text. If a tab divides two, give `--pairs`.", stacklevel=2
        )
    return task.problem == "regression"


def _as_pair(line: str, number: int) -> Any:
    if line.count("\t") != 1:
        raise UsageError(f"Line {number} of standard input must be two texts with a tab between.")
    return tuple(line.split("\t"))


def _as_line(result: str | float | list[Any], kind: str) -> str:
    """A model can write a line break, which would shift every later line."""
    divider = "," if kind == "classify" else " "
    text = divider.join(map(str, result)) if isinstance(result, list) else str(result)
    if kind != "generate":
        return LINE_BREAKS.sub(" ", text)
    escaped = text.replace("\\", "\\\\")
    return LINE_BREAKS.sub(lambda found: found[0].encode("unicode_escape").decode(), escaped)


def evaluate(arguments: argparse.Namespace) -> None:
    task = load(arguments.run)
    options = _options(arguments, task, applies=task.kind == "translate")
    context = options.get("context", getattr(task, "context", 0))
    results = task.evaluate(examples_for(task, arguments, context), **options)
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
    options = _options(arguments, task) | given(arguments, "quantize", "signatures")
    print(task.export(arguments.directory, **options))
    if arguments.quantize is not None:
        say("This export needs oneDNN: start its server with TF_ENABLE_ONEDNN_OPTS=1.")


def _options(arguments: argparse.Namespace, task: Task, applies: bool = True) -> dict[str, Any]:
    options = given(arguments, *_FOR_TRANSLATE, *OPTIONS)
    for name in options:
        if not applies or name not in (*options_of(task), "bleu_tokenizer"):
            raise invalid(name, f"does not apply here: this is a run for {task.kind}.")
    if "glossary" in options:
        options["glossary"] = terms_in(options["glossary"], getattr(arguments, "encoding", None))
    return options
