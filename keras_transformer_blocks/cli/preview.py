"""`ktb preview`."""

import argparse
import json
from typing import Any

from keras_transformer_blocks.cli.console import LINE_BREAKS, say, write_lines
from keras_transformer_blocks.cli.corpora import CORPORA


def preview(arguments: argparse.Namespace) -> None:
    """show the examples that training would read, one JSON object a line"""
    corpus = CORPORA[arguments.task]
    examples = corpus.read(arguments.files, arguments)
    write_lines(_as_json(example, corpus.keys) for example in examples)
    say(f"{corpus.unit.capitalize()} read: {corpus.count(examples):,}")


def _as_json(example: Any, keys: tuple[str, ...]) -> str:
    values = [str(example)] if len(keys) == 1 else example
    line = json.dumps(dict(zip(keys, values, strict=True)), ensure_ascii=False)
    return LINE_BREAKS.sub(lambda found: json.dumps(found[0])[1:-1], line)
