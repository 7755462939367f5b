"""The commands that use a trained run: `ktb predict`, `ktb evaluate` and `ktb export`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer_blocks import pretrained
from keras_transformer_blocks.cli.console import LINE_BREAKS, given, say
from keras_transformer_blocks.cli.examples import examples_for
from keras_transformer_blocks.cli.predicting import standard_input, write_results
from keras_transformer_blocks.data.readers.conversations import KEY, checked_messages
from keras_transformer_blocks.data.readers.json_file import record_in
from keras_transformer_blocks.data.readers.text_file import TextFile
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.tasks.exported import ExportedTask, export_in, main_output
from keras_transformer_blocks.tasks.inputs import unzip
from keras_transformer_blocks.tasks.loading import load
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.tasks.text_tagger import entities_in
from keras_transformer_blocks.tasks.translator.documents import fenced
from keras_transformer_blocks.translation.glossaries import terms_in

_FOR_TRANSLATE = ("split_sentences", "context", "markup", "glossary", "bleu_tokenizer")
_OF_TASKS = ("long_texts", "prompt_name", "max_items", "stop", "system", *_FOR_TRANSLATE, *OPTIONS)
_SHOWN_AS = {"bleu": "BLEU", "chrf": "chrF"}


def predict(arguments: argparse.Namespace) -> None:
    if version := export_in(Path(arguments.run)):
        _predict_by_export(ExportedTask(version), arguments)
        return
    task = load(arguments.run)
    options = task_options(arguments, task)
    if task.kind == "translate" and "n_best" in options and not arguments.json:
        raise invalid("n_best", "gives several translations a line, which only `--json` can show.")
    for name, kind in (("pairs", "classify"), ("entities", "tag")):
        if getattr(arguments, name) and task.kind != kind:
            raise invalid(name, f"does not apply here: this is a run for {task.kind}.")
    run = task.predict_details if arguments.json else task.predict
    run = task.entities if arguments.entities else run
    is_json = arguments.json or arguments.entities

    def results_for(lines: list[str]) -> Iterator[str]:
        rows: Any = [tuple(line.split("\t")) for line in lines] if are_pairs else lines
        rows = [(record_in(line) or {})[KEY] for line in lines] if are_chats else rows
        # A translator takes lines that belong together as one list.
        results = run([rows], **options)[0] if task.kind == "translate" else run(rows, **options)
        return (json.dumps(each) if is_json else _as_line(each, task.kind) for each in results)

    if sys.stdin.isatty():
        say("Type one text a line, then press Ctrl-D.")
    with standard_input(arguments.encoding) as text:
        are_chats = task.kind == "generate" and _are_conversations(text)
        are_pairs = task.kind == "classify" and _are_pairs(text, task, arguments.pairs)
        write_results(text, results_for, task.kind == "translate", _context(task, options) > 0)


def _predict_by_export(export: ExportedTask, arguments: argparse.Namespace) -> None:
    for name in given(arguments, *_OF_TASKS):
        raise invalid(name, "is fixed in an export. Give it to `ktb export`.")
    kind, single = export.description.get("task"), "serving_default"

    def as_line(row: dict[str, Any]) -> str:
        if arguments.json or arguments.entities:
            return json.dumps(entities_in(row) if arguments.entities else row)
        return _as_line(main_output(row), kind or ("classify" if "label" in row else ""))

    def results_for(lines: list[str]) -> Iterator[str]:
        code = set(fenced(lines) if kind == "translate" else ())
        texts = ["" if index in code else line for index, line in enumerate(lines)]
        columns = unzip(text.partition("\t")[::2] for text in texts) if are_pairs else [texts]
        rows = export.predict_details(signature, *columns)
        for index in code:
            rows[index]["text"] = lines[index]
        return map(as_line, rows)

    with standard_input(arguments.encoding) as text:
        signature = "entities" if arguments.entities else single
        known = export.description["signatures"]
        if arguments.pairs or ("pairs" in known and single not in known):
            signature = "pairs"
        elif "pairs" in known and known["pairs"] != known[single]:
            has_one_output = "probabilities" not in known["pairs"]["outputs"]
            signature = "pairs" if _look_like_pairs(text, has_one_output) else signature
        if are_pairs := len(export.inputs_of(signature)) == 2:
            _check_pairs(text)
        write_results(text, results_for, kind == "translate", keeps_documents=False)


def _are_conversations(text: TextFile) -> bool:
    """As training takes them: a record of `messages` on each line. All are checked first."""
    if KEY not in (record_in("".join(text.first_lines(1))) or {}):
        return False
    for number, line in enumerate(text.lines(), 1):
        checked_messages((record_in(line) or {}).get(KEY), text.at(number))
    return True


def _context(task: Any, options: dict[str, Any]) -> int:
    options = {**getattr(task, "default_options", {}), **options}
    return getattr(task, "context", 0) if options.get("context") is None else options["context"]


def _are_pairs(text: TextFile, task: Any, is_asked: bool) -> bool:
    if is_asked or task.pairs:
        _check_pairs(text)
        return True
    is_import = not task.tokenizer.is_trained_here
    return is_import and _look_like_pairs(text, task.problem == "regression")


def _look_like_pairs(text: TextFile, has_one_output: bool) -> bool:
    """A checkpoint does not say whether it is for pairs. One with a single output mostly is."""
    if _first_single(text) or not text.first_lines(1):
        return False
    if not has_one_output:
        raise UsageError(
            "Each line of standard input has one tab. If that divides two texts, give `--pairs`; "
            "if not, replace it with a space."
        )
    return True


def _check_pairs(text: TextFile) -> None:
    if number := _first_single(text):
        raise UsageError(f"Line {number} of standard input must be two texts with a tab between.")


def _first_single(text: TextFile) -> int | None:
    return next((n for n, line in enumerate(text.lines(), 1) if line.count("\t") != 1), None)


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
    options = task_options(arguments, task, applies=task.kind == "translate")
    results = task.evaluate(examples_for(task, arguments, _context(task, options)), **options)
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
    if arguments.format == "huggingface":
        for name in given(arguments, "quantize", "signatures", *_OF_TASKS):
            raise invalid(name, "is for a SavedModel, and not for `--format huggingface`.")
        print(pretrained.save(task, arguments.directory))
        return
    options = task_options(arguments, task) | given(arguments, "quantize", "signatures")
    print(task.export(arguments.directory, **options))
    if arguments.quantize is not None:
        say("This export needs oneDNN: start its server with TF_ENABLE_ONEDNN_OPTS=1.")


def task_options(arguments: argparse.Namespace, task: Task, applies: bool = True) -> dict[str, Any]:
    options = given(arguments, *_OF_TASKS)
    for name in options:
        if not applies or name not in (*task._known_options, "bleu_tokenizer"):
            raise invalid(name, f"does not apply here: this is a run for {task.kind}.")
    if "glossary" in options:
        options["glossary"] = terms_in(options["glossary"], getattr(arguments, "encoding", None))
    return options
